package kernel

import (
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"qtrace/internal/need"
	"qtrace/probes/internal/proc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestVMAsAgreeWithSmaps(t *testing.T) {
	need.Root(t)
	const pages = 20_000 // enough mappings for a tree of four levels
	memory, err := unix.Mmap(-1, 0, pages*int(PageSize), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	defer func() { must(t, unix.Munmap(memory)) }()
	random := rand.New(rand.NewPCG(3, 4))
	for range pages / 2 {
		must(t, unix.Madvise(memory[random.Uint64N(pages)*PageSize:][:PageSize], unix.MADV_DONTFORK))
	}

	k, err := Open(Config{RingBytes: int(PageSize)})
	must(t, err)
	defer k.Close()
	self, err := proc.Open(os.Getpid())
	must(t, err)
	defer self.Close()
	facts, err := k.Inspect(Task(self.FD))
	must(t, err)
	vmas := k.VMAs(facts.Mm)
	if vmas == nil {
		need.Skip(t, "needs Linux 6.1, for its maple tree")
	}
	mappings, err := self.MappingsInFull()
	must(t, err)
	if len(mappings) < pages/4 {
		t.Fatalf("only %d mappings", len(mappings))
	}
	for _, m := range mappings {
		for _, address := range []uint64{m.Start, m.End - 1} {
			if vma, ok := vmas.At(address); m.Name != "[vsyscall]" && (!ok || vma != VMA{m.DontFork, m.HugePage}) {
				t.Fatalf("at %#x: got %+v and %t, and smaps has %+v", address, vma, ok, m)
			}
		}
	}
	if vma, ok := vmas.At(PageSize); ok {
		t.Errorf("found %+v where nothing is mapped", vma)
	}
}
