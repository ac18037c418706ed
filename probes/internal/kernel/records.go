package kernel

import (
	"bytes"
	"slices"
	"strings"
	"unsafe"
)

// The parts of records, whose fields are explained in bpf/records.h. The records themselves are in bpf_names.go.
//
//nolint:revive // a comment on each alias could only repeat its name
type (
	RecordType = bpfRecordType
	CallType   = bpfCall
	Share      = bpfShare
	Head       = bpfHead
	Stack      = bpfStack
	Slot       = bpfSlot
	AdviceSum  = bpfAdviceSum
	Names      = bpfNames
	Object     = bpfObject
)

// Record is one record, still in the ring. Neither it nor anything taken from
// it may be kept once its reader returns.
type Record []byte

// As views bytes as the struct that they start with. The ring aligns its records.
func As[T any](data []byte) *T {
	_ = data[unsafe.Sizeof(*new(T))-1]
	return (*T)(unsafe.Pointer(unsafe.SliceData(data)))
}

// Head returns what every record starts with.
func (r Record) Head() *Head { return As[Head](r) }

// Tail returns what follows the record's struct.
func (r Record) Tail() []byte { return r[r.Head().Size:] }

// Stack returns the thread's registers and the top of its stack, or nil if the record has none.
func (r Record) Stack() (*Stack, []byte) {
	if r.Head().Flags&uint16(HeadHasStack) == 0 {
		return nil, nil
	}
	return As[Stack](r.Tail()), r.Tail()[unsafe.Sizeof(Stack{}):]
}

// Chunks counts the [Chunk] records that continue the record's stack.
func (r Record) Chunks() int { return int(r.Head().Flags / uint16(HeadChunk)) }

// StackWasShed reports whether the ring had no room for a stack that a finding may need.
func (r Record) StackWasShed() bool { return r.Head().Flags&uint16(HeadStackShed) != 0 }

// String returns the text before the first NUL.
func String(text []byte) string {
	text, _, _ = bytes.Cut(text, []byte{0})
	return string(text)
}

// Path puts the names in their usual order. The root is "".
func (n *Names) Path() string {
	names := strings.Split(string(n.Text[:n.Used]), "\x00")
	slices.Reverse(names) // the empty name after the last NUL gives the leading slash
	return strings.Join(names, "/")
}
