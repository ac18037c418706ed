// Package named lets alloctest read the names that alloc has given, without making that public.
package named

// Part is one named range of a live buffer.
type Part struct {
	Start, End uintptr
	Name       string // such as `sq 3 "tx"`
}

// Parts lists them all. Package alloc sets it; a program without alloc has none.
var Parts = func() []Part { return nil }
