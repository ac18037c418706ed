package alloc

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

var withHuge = flag.Bool("huge", false, "use huge pages too; at least 32 of 2 MiB must be reserved")

const hugePage = 2 << 20

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantErr(t *testing.T, err error, want ...error) {
	t.Helper()
	for _, w := range want {
		if !errors.Is(err, w) {
			t.Fatalf("got error %v, want %v", err, w)
		}
	}
}

// allocate returns a buffer that is freed when the test ends, if not before.
func allocate(t *testing.T, a *Allocator, parts ...Spec) *Buffer {
	t.Helper()
	b, err := a.Alloc(parts...)
	must(t, err)
	t.Cleanup(func() {
		if err := b.Free(); !errors.Is(err, ErrFreed) {
			must(t, err)
		}
	})
	return b
}

// region maps memory that the package knows nothing of.
func region(tb testing.TB, size, flags int) []byte {
	tb.Helper()
	start, err := unix.MmapPtr(-1, 0, nil, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|flags)
	must(tb, err)
	tb.Cleanup(func() { must(tb, unix.MunmapPtr(start, uintptr(size))) })
	return unsafe.Slice((*byte)(start), size)
}

// merged sorts spans and joins those that touch.
func merged(spans []span) (joined []span) {
	for _, s := range slices.SortedFunc(slices.Values(spans), func(a, b span) int { return int(a.start) - int(b.start) }) {
		if last := len(joined) - 1; last >= 0 && s.start <= joined[last].end {
			joined[last].end = max(joined[last].end, s.end)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// mappings returns those of /proc/self/smaps with a line that starts with
// prefix and holds text. An empty prefix matches a mapping's first line.
func mappings(tb testing.TB, prefix, text string) (found []span) {
	tb.Helper()
	smaps, err := os.ReadFile("/proc/self/smaps")
	must(tb, err)
	var current span
	for line := range strings.Lines(string(smaps)) {
		if line[0] < 'A' || line[0] > 'Z' {
			_, err := fmt.Sscanf(line[:strings.IndexByte(line, ' ')], "%x-%x", &current.start, &current.end)
			must(tb, err)
		}
		if strings.HasPrefix(line, prefix) && strings.Contains(line, text) {
			found = append(found, current)
		}
	}
	return found
}

// hugeAdviceIsFinal says whether the kernel refuses MADV_DOFORK on huge pages, as 7.3 does.
var hugeAdviceIsFinal = sync.OnceValue(func() bool {
	mem, err := unix.Mmap(-1, 0, hugePage, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_HUGETLB|unix.MAP_NORESERVE)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(mem) }()
	return unix.Madvise(mem, unix.MADV_DOFORK) != nil
})

// wantDontFork checks that the kernel keeps exactly these addresses from a child.
func wantDontFork(t *testing.T, want ...span) {
	t.Helper()
	got := mappings(t, "VmFlags:", " dc ")
	if hugeAdviceIsFinal() {
		// A huge page that was protected once may still be.
		huge := mappings(t, "VmFlags:", " ht ")
		want = append(slices.DeleteFunc(slices.Clone(got), func(s span) bool { return !slices.Contains(huge, s) }), want...)
	}
	if got, want := merged(got), merged(want); !slices.Equal(got, want) {
		t.Fatalf("smaps has DONTFORK on\n%x, want\n%x", got, want)
	}
}

// writable counts the pages of mem that are present and that no other mapping
// has, by /proc/self/pagemap. The shared zero page is not among them.
func writable(t *testing.T, mem []byte) (n int) {
	t.Helper()
	pagemap, err := os.Open("/proc/self/pagemap")
	must(t, err)
	defer func() { must(t, pagemap.Close()) }()
	pages := spanOf(mem).round(pageSize)
	entries := make([]uint64, int(pages.end-pages.start)/pageSize)
	_, err = pagemap.ReadAt(unsafe.Slice((*byte)(unsafe.Pointer(&entries[0])), 8*len(entries)), int64(pages.start)/int64(pageSize)*8)
	must(t, err)
	const presentAndExclusive = 1<<63 | 1<<56
	for _, entry := range entries {
		if entry&presentAndExclusive == presentAndExclusive {
			n++
		}
	}
	return n
}

// A call is a memory system call that the package is about to make.
type call struct {
	trap, addr, length uintptr
	advice             uintptr // of madvise
	flags, offset      uintptr // of mmap
}

// A spy stands between the package and the kernel.
type spy struct {
	mu     sync.Mutex
	calls  []call
	mapped int // bytes, less those unmapped, but for the registry's
	// tamper may change a call before it is made, or refuse it with an errno.
	tamper func(*call) unix.Errno
}

var realCall = memoryCall

// watch installs a spy. When the test ends nothing may be left mapped or advised.
func watch(t *testing.T) *spy {
	t.Helper()
	dropIdleHeap(t)
	s := new(spy)
	memoryCall = s.call
	t.Cleanup(func() {
		defer func() { memoryCall = realCall }()
		s.tamper = nil
		if !t.Failed() {
			dropIdleHeap(t)
			s.wantNothingLeft(t)
		}
	})
	return s
}

func (s *spy) call(trap, addr, length, a3, a4, a5, a6 uintptr) (uintptr, unix.Errno) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := call{trap, addr, length, a3, a4, a6}
	s.calls = append(s.calls, c)
	if s.tamper != nil {
		if errno := s.tamper(&c); errno != 0 {
			return 0, errno
		}
	}
	result, errno := realCall(trap, addr, length, c.advice, c.flags, a5, a6)
	switch {
	case errno != 0:
	case trap == unix.SYS_MMAP && c.flags != unix.MAP_PRIVATE:
		s.mapped += int(length)
	case trap == unix.SYS_MUNMAP:
		s.mapped -= int(length)
	}
	return result, errno
}

// refuse fails every call of one sort.
func (s *spy) refuse(errno unix.Errno, match func(*call) bool) {
	s.tamper = func(c *call) unix.Errno {
		if match(c) {
			return errno
		}
		return 0
	}
}

func isAdvice(advice uintptr) func(*call) bool {
	return func(c *call) bool { return c.trap == unix.SYS_MADVISE && c.advice == advice }
}

func isMmap(flags uintptr) func(*call) bool {
	return func(c *call) bool { return c.trap == unix.SYS_MMAP && c.flags&flags == flags }
}

// count returns how many calls matched since the last count.
func (s *spy) count(match func(*call) bool) (n int) {
	for i := range s.calls {
		if match(&s.calls[i]) {
			n++
		}
	}
	s.calls = nil
	return n
}

func (s *spy) wantNothingLeft(t *testing.T) {
	t.Helper()
	wantDontFork(t)
	if left := announced(t); s.mapped != 0 || len(left) > 0 || tracker.counts.runs.Len() > 0 {
		t.Fatalf("left behind: %d mapped bytes, %d counted ranges, the announcements %+v", s.mapped, tracker.counts.runs.Len(), left)
	}
}

func dropIdleHeap(t *testing.T) {
	t.Helper()
	if s := heap.idle; s != nil {
		heap.remove(s, 0, len(s.mem))
		heap.idle = nil
		must(t, munmap(s.mem))
	}
}

// A lender is a custom and an extern allocator whose memory is dirty.
type lender struct {
	t       *testing.T
	decline Resource
	mu      sync.Mutex
	lent    map[*byte]Resource
	asked   []request
}

const dirt = 0xa5

func newLender(t *testing.T) *lender {
	l := &lender{t: t, lent: map[*byte]Resource{}}
	t.Cleanup(func() {
		if len(l.lent) > 0 && !t.Failed() {
			t.Errorf("%d blocks were not handed back", len(l.lent))
		}
	})
	return l
}

func (l *lender) Alloc(size, align int, resource Resource) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.asked = append(l.asked, request{size: size, align: align, resource: resource})
	if resource != 0 && resource == l.decline {
		return nil, ErrUseDefault
	}
	mem := make([]byte, size+align)
	mem = mem[-address(mem)%uintptr(align):][:size]
	for i := range mem {
		mem[i] = dirt
	}
	l.lent[&mem[0]] = resource
	return mem, nil
}

func (l *lender) Free(mem []byte, resource Resource) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lentFor, ok := l.lent[&mem[0]]; !ok || lentFor != resource {
		l.t.Errorf("block %p of resource %#x was not lent for that", mem, resource)
	}
	delete(l.lent, &mem[0])
}

type externLender struct{ *lender }

func (e externLender) Alloc(size int) ([]byte, error) { return e.lender.Alloc(size, pageSize, 0) }
func (e externLender) Free(mem []byte)                { e.lender.Free(mem, 0) }

// fakeDevice is a file that can be mapped at the offsets of contiguous pages.
func fakeDevice(t *testing.T) *os.File {
	t.Helper()
	fd, err := unix.MemfdCreate("uverbs", unix.MFD_CLOEXEC)
	must(t, err)
	device := os.NewFile(uintptr(fd), "uverbs")
	t.Cleanup(func() { must(t, device.Close()) })
	must(t, device.Truncate(1<<30))
	return device
}
