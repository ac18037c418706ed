package alloc

import (
	"errors"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func protect(t *testing.T, mem []byte) *Guard {
	t.Helper()
	g, err := Protect(mem, DontFork)
	must(t, err)
	return g
}

func pagesOf(mem []byte, from, to int) []byte { return mem[from*pageSize : to*pageSize] }

func TestOnlyChangesAreAdvised(t *testing.T) {
	s := watch(t)
	mem := region(t, 8*pageSize, 0)
	inner := protect(t, mem[3*pageSize-1:][:2])
	wantDontFork(t, spanOf(pagesOf(mem, 2, 4)))
	outer, again := protect(t, mem), protect(t, mem)
	if n := s.count(isAdvice(unix.MADV_DONTFORK)); n != 3 {
		t.Errorf("%d DONTFORK calls, want one for the inner range and one on either side", n)
	}
	must(t, errors.Join(inner.Release(), outer.Release()))
	wantDontFork(t, spanOf(mem))
	must(t, again.Release())
	if n := s.count(isAdvice(unix.MADV_DOFORK)); n != 1 {
		t.Errorf("%d DOFORK calls, want 1", n)
	}
}

// After this sequence ibv_dontfork_range leaves pages 3, 4, 6 and 7 marked, and
// never protects page 20.
func TestRollbackAtAHole(t *testing.T) {
	watch(t)
	mem := region(t, 48*pageSize, 0)
	low, high := protect(t, pagesOf(mem, 2, 3)), protect(t, pagesOf(mem, 40, 41))
	must(t, unix.MunmapPtr(unsafe.Pointer(&mem[5*pageSize]), uintptr(pageSize)))
	_, err := Protect(pagesOf(mem, 0, 8), DontFork)
	wantErr(t, err, unix.ENOMEM)
	wantDontFork(t, low.held, high.held)
	between := protect(t, pagesOf(mem, 20, 21))
	wantDontFork(t, low.held, high.held, spanOf(pagesOf(mem, 20, 21)))
	must(t, errors.Join(low.Release(), high.Release(), between.Release()))
}

func TestGuardKeepsItsMapping(t *testing.T) {
	watch(t)
	b := allocate(t, new(Allocator), Spec{Kind: CQ, Size: 2 * pageSize})
	g := protect(t, b.Bytes()[:1])
	wantErr(t, b.Free(), ErrBusy)
	if len(announced(t)) != 1 {
		t.Error("a buffer that was not freed lost its name")
	}
	must(t, errors.Join(g.Release(), b.Free()))
}

func TestProtectBadInput(t *testing.T) {
	_, err := Protect(nil, DontFork)
	wantErr(t, err, ErrSize)
	_, err = Protect(make([]byte, 1), 200)
	wantErr(t, err, ErrConfig)
	wantErr(t, (*Guard)(nil).Release(), ErrFreed)
}

func TestOnlyIfNeeded(t *testing.T) {
	defer func(ask func() bool) { copiesOnFork = ask }(copiesOnFork)
	s := watch(t)
	for copies, want := range map[bool]int{true: 0, false: 4} {
		copiesOnFork = func() bool { return copies }
		g, err := Protect(region(t, pageSize, 0), DontForkIfNeeded)
		must(t, err)
		b := allocate(t, &Allocator{Backing: Heap, Fork: DontForkIfNeeded}, Spec{Kind: CQ, Size: 1})
		must(t, errors.Join(g.Release(), b.Free()))
		if got := s.count(func(c *call) bool { return c.trap == unix.SYS_MADVISE }); got != want {
			t.Errorf("%d madvise calls where copy-on-fork is %t, want %d", got, copies, want)
		}
	}
}

func TestReleaseGoesOnPastHugePages(t *testing.T) {
	mem := region(t, 4*hugePage, 0)
	inner := mem[roundUp(address(mem)+1, hugePage)-address(mem):]
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&inner[0]), hugePage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_HUGETLB|unix.MAP_NORESERVE|unix.MAP_FIXED)
	must(t, err)
	guard, err := Protect(mem, DontFork)
	must(t, err)
	wantDontFork(t, spanOf(mem))
	must(t, guard.Release())
	wantDontFork(t)
}
