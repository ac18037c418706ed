package kernel

import (
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"qtrace/internal/need"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mapPages(t *testing.T, pages int) []byte {
	t.Helper()
	memory, err := unix.Mmap(-1, 0, pages*int(PageSize), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(memory)) })
	return memory
}

func rangeOf(memory []byte) trace.Range {
	start := uint64(uintptr(unsafe.Pointer(&memory[0])))
	return trace.Range{Start: start, End: start + uint64(len(memory))}
}

func ownVMAs(t *testing.T) (proc.Folder, *VMAs) {
	t.Helper()
	k, err := Open(Config{RingBytes: int(PageSize)})
	must(t, err)
	t.Cleanup(k.Close)
	self, err := proc.Open(os.Getpid())
	must(t, err)
	t.Cleanup(self.Close)
	facts, err := k.Inspect(Task(self.FD))
	must(t, err)
	vmas := k.VMAs(facts.Mm)
	if vmas == nil {
		need.Skip(t, "needs Linux 6.1, for its maple tree")
	}
	return self, vmas
}

func TestVMAsAgreeWithSmaps(t *testing.T) {
	need.Root(t)
	const pages = 20_000 // enough mappings for a tree of four levels
	memory := mapPages(t, pages)
	random := rand.New(rand.NewPCG(3, 4))
	for range pages / 2 {
		must(t, unix.Madvise(memory[random.Uint64N(pages)*PageSize:][:PageSize], unix.MADV_DONTFORK))
	}

	self, vmas := ownVMAs(t)
	mappings, err := self.MappingsInFull()
	must(t, err)
	if len(mappings) < pages/4 {
		t.Fatalf("only %d mappings", len(mappings))
	}
	whole := rangeOf(memory)
	for _, m := range mappings {
		want := []VMA{{Range: m.Range, DontFork: m.DontFork, HugePage: m.HugePage}}
		if m.Name == "[vsyscall]" { // it is in no tree
			want = nil
		} else if m.Name == "" && m.Intersect(whole) != m.Range { // the runtime may have changed it
			continue
		}
		if got, ok := vmas.Within(m.Range); !ok || !slices.Equal(got, want) {
			t.Fatalf("got %+v and %t, and smaps has %+v", got, ok, m)
		}
	}
}

func TestVMAsOfAMappingThatChangedAfterItWasListed(t *testing.T) {
	need.Root(t)
	_, vmas := ownVMAs(t)
	memory := mapPages(t, 8)
	part := func(from, to uint64) []byte { return memory[from*PageSize : to*PageSize] }
	must(t, unix.Madvise(part(0, 1), unix.MADV_DONTFORK))
	must(t, unix.Madvise(part(6, 8), unix.MADV_DONTFORK))
	must(t, unix.MunmapPtr(unsafe.Pointer(&part(3, 4)[0]), uintptr(PageSize)))
	want := []VMA{
		{Range: rangeOf(part(0, 1)), DontFork: true}, {Range: rangeOf(part(1, 3))},
		{Range: rangeOf(part(4, 6))}, {Range: rangeOf(part(6, 7)), DontFork: true},
	}
	if got, ok := vmas.Within(rangeOf(part(0, 7))); !ok || !slices.Equal(got, want) {
		t.Errorf("got %+v and %t, want %+v", got, ok, want)
	}
}

func TestVMAsGiveNoWrongAnswerWhileTheTreeChanges(t *testing.T) {
	need.Root(t)
	const pages, stride = 512, 4
	memory := mapPages(t, pages)
	page := func(i uint64) []byte { return memory[i*PageSize:][:PageSize] }
	for i := uint64(0); i < pages; i += stride {
		must(t, unix.Madvise(page(i), unix.MADV_DONTFORK))
	}
	_, vmas := ownVMAs(t)

	// Those pages keep their advice, while their neighbours merge with them and split off.
	var stop atomic.Bool
	var churn sync.WaitGroup
	defer churn.Wait()
	defer stop.Store(true)
	churn.Go(func() {
		for random := rand.New(rand.NewPCG(5, 6)); !stop.Load(); {
			if i := random.Uint64N(pages); i%stride != 0 {
				if err := unix.Madvise(page(i), unix.MADV_DONTFORK+random.IntN(2)); err != nil { // or DOFORK
					t.Error(err)
				}
			}
		}
	})
	found := 0
	for i := range uint64(5000) {
		clear(vmas.nodes)
		listed := rangeOf(page(i * stride % pages))
		if got, ok := vmas.Within(listed); ok {
			if found++; !slices.Equal(got, []VMA{{Range: listed, DontFork: true}}) {
				t.Fatalf("look %d: got %+v", i, got)
			}
		}
	}
	if found == 0 {
		t.Error("the tree never gave an answer")
	}
}
