package code

import (
	"runtime"
	"testing"
	"unsafe"
	"weak"

	"qtrace/trace"
)

func TestAllSpacesTogetherKeepFewStacks(t *testing.T) {
	const spaces, each, frames = 20, 500, 32
	files := fakeFiles()
	stackOf := func(s *Space, number uint64) *trace.Stack {
		pcs := make([]uint64, frames)
		pcs[0] = number
		s.checkCaches()
		return s.contextFor(pcs, false).Stack
	}
	first := stackOf(files.NewSpace(), 0)
	var all []*Space
	var made []weak.Pointer[trace.Stack]
	for range spaces {
		all = append(all, files.NewSpace())
		for range each {
			made = append(made, weak.Make(stackOf(all[len(all)-1], uint64(len(made)+1))))
		}
	}
	runtime.GC()
	held := 0
	for _, stack := range made {
		if stack.Value() != nil {
			held++
		}
	}
	if bytes := held * frames * int(unsafe.Sizeof(trace.Frame{})); bytes > maxCachedBytes {
		t.Errorf("%d stacks are held, which take %d bytes", held, bytes)
	}
	if stackOf(all[0], 0) != first {
		t.Error("a stack that is still in use has got a twin")
	}
	runtime.KeepAlive(all)
}

func TestEqualAnonymousNeighboursAreJoined(t *testing.T) {
	const page, pages, readOnly, shared = 4096, 5 * joinFrom, 10, 20
	s := fakeFiles().NewSpace()
	mappingOf := func(i uint64) Mapping {
		return Mapping{Name: "[anon]", Writable: i != readOnly, Shared: i == shared || i == shared+1}
	}
	for i := range uint64(pages) {
		s.Map(trace.Range{Start: i * page, End: (i + 1) * page}, new(mappingOf(i)))
	}
	if count := s.mappings.Len(); count > joinFrom {
		t.Errorf("%d mappings are kept", count)
	}
	for i := range uint64(pages) {
		if got := s.At(i * page); *got.Value != mappingOf(i) || got.Value.Shared && got.Bytes() != page {
			t.Fatalf("page %d is in %+v, of %d bytes", i, *got.Value, got.Bytes())
		}
	}
}
