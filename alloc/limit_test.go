// The race detector maps memory at any moment, and dies at the limit.
//go:build !race

package alloc

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"qtrace/internal/need"
)

// The runtime dies if it needs a mapping at the limit, so this has a process
// to itself, whose heap is grown in advance.
func TestMapCountLimit(t *testing.T) {
	const inChild = "ALLOC_TEST_AT_LIMIT"
	text, err := os.ReadFile("/proc/sys/vm/max_map_count")
	must(t, err)
	limit, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if must(t, err); limit > 1<<21 {
		need.Skip(t, "vm.max_map_count is too high to reach")
	}
	if os.Getenv(inChild) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^TestMapCountLimit$")
		cmd.Env = append(os.Environ(), inChild+"=1", "GOMAXPROCS=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}

	watch(t)
	onHeap := &Allocator{Backing: Heap, Fork: DontFork}
	neighbour := allocate(t, &Allocator{Backing: Heap}, Spec{Kind: CQ, Size: 1})
	mem := region(t, 8*pageSize, 0)
	left, middle, right := protect(t, pagesOf(mem, 0, 1)), protect(t, pagesOf(mem, 1, 2)), protect(t, pagesOf(mem, 2, 3))
	runtime.KeepAlive(make([]byte, 32<<20))
	runtime.GC()
	debug.SetGCPercent(-1)

	filler, err := unix.Mmap(-1, 0, (limit+2)*pageSize, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	for i := 0; err == nil; i += 2 {
		err = unix.Mprotect(pagesOf(filler, i, i+1), unix.PROT_READ)
	}
	_, protectErr := Protect(pagesOf(mem, 5, 6), DontFork)
	_, heapErr := onHeap.Alloc(Spec{Kind: CQ, Size: 1})
	releaseErr := middle.Release()
	// mmap is allowed one mapping more than a split is. A shared one never merges.
	last, lastErr := unix.Mmap(-1, 0, pageSize, unix.PROT_NONE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	_, mmapErr := new(Allocator).Alloc(Spec{Kind: CQ, Size: 1})
	must(t, errors.Join(lastErr, unix.Munmap(filler), unix.Munmap(last)))

	for call, err := range map[string]error{"Protect": protectErr, "Alloc on the heap": heapErr, "Release": releaseErr, "Alloc by mmap": mmapErr} {
		if !errors.Is(err, ErrMapCount) {
			t.Errorf("%s: got error %v, want %v", call, err, ErrMapCount)
		}
	}
	wantDontFork(t, spanOf(pagesOf(mem, 0, 3)))
	must(t, errors.Join(left.Release(), middle.Release(), right.Release(), neighbour.Free()))
}
