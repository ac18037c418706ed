package alloctest

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/alloc"
	"qtrace/internal/need"
)

// witness keeps what NoFaults would tell a test.
type witness struct {
	testing.TB
	said string
}

func (w *witness) Errorf(format string, args ...any) { w.said += fmt.Sprintf(format, args...) }
func (w *witness) Skipf(format string, args ...any) {
	w.said += "skip: " + fmt.Sprintf(format, args...)
}

func forbidden() (*sampler, error) { return nil, unix.EACCES }

func needSampler(t *testing.T) {
	s, err := openSampler()
	if err != nil {
		need.Skip(t, err.Error())
	}
	s.close()
}

func expect(t *testing.T, open func() (*sampler, error), pattern string, f func()) {
	t.Helper()
	w := &witness{TB: t}
	noFaults(w, f, open)
	if !regexp.MustCompile(`\A` + pattern + `\z`).MatchString(w.said) {
		t.Errorf("got %q, want %q", w.said, pattern)
	}
}

// ring has no huge pages, which would make several pages one fault.
func ring(t *testing.T, a *alloc.Allocator, pages int) []byte {
	b, err := a.Alloc(alloc.Spec{Kind: alloc.SQ, Number: 3, Name: "tx", Size: pages * int(pageSize)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Free() })
	_ = unix.Madvise(b.Bytes(), unix.MADV_NOHUGEPAGE) // a kernel without them refuses
	return b.Bytes()
}

//go:noinline
func post(mem []byte) {
	for at := 0; at < len(mem); at += int(pageSize) {
		mem[at] = 1
	}
}

func TestNamesTheBufferAndTheLine(t *testing.T) {
	needSampler(t)
	mem := ring(t, new(alloc.Allocator), 8)
	expect(t, openSampler, fmt.Sprintf(`7 page faults inside the function:\n7 on sq 3 "tx", first at offset %d, in alloctest.post \(alloctest_test.go:\d+\)`, pageSize),
		func() { post(mem[pageSize:]) })
	expect(t, openSampler, `1 page fault inside.*\n1 on sq 3 "tx", first at offset 0, .*`, func() { post(mem) })
	expect(t, openSampler, "", func() { post(mem) })
}

func TestCountsAnyMemory(t *testing.T) {
	needSampler(t)
	quiet := &alloc.Allocator{Quiet: true}
	from, to := ring(t, &alloc.Allocator{Populate: true}, 2), ring(t, quiet, 2)
	expect(t, openSampler, `2 page faults.*\n2 on anonymous memory, first at 0x.*`, func() { copy(to, from) })

	zero, err := os.Open("/dev/zero")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = zero.Close() }()
	fd, cold := int(zero.Fd()), ring(t, quiet, 3)
	expect(t, openSampler, `3 page faults.*\n3 in system calls.*`, func() { _, _ = unix.Read(fd, cold) })

	// Among those that cannot be located, a fault of the scheduler's cannot be told from the rest.
	want := `500\d page faults.*\n\d+ on anonymous.*\n\d+ more, too many to locate`
	if raceDetector {
		want = "skip: .*"
	}
	large := ring(t, quiet, 5000)
	expect(t, openSampler, want, func() { post(large) })
}

func TestWithoutPerfEvents(t *testing.T) {
	want := `\d+ page faults.*\nsq 3 "tx" gained 8 pages\nno addresses.*permission denied.*`
	if raceDetector {
		want = "skip: .*"
	}
	mem := ring(t, new(alloc.Allocator), 8)
	expect(t, forbidden, want, func() { post(mem) })
}

func TestOtherThreadsAreNotWatched(t *testing.T) {
	needSampler(t)
	mem := ring(t, new(alloc.Allocator), 8)
	var begun, done atomic.Bool
	go func() {
		for !begun.Load() {
			runtime.Gosched()
		}
		post(mem)
		done.Store(true)
	}()
	expect(t, openSampler, "", func() {
		for begun.Store(true); !done.Load(); {
			runtime.Gosched()
		}
	})
}

type node struct{ next *node }

// collectGarbage keeps the collector marking, sweeping, shrinking stacks and giving pages back.
func collectGarbage(t *testing.T) {
	var stop atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for kept := make([][]*node, 64); !stop.Load(); {
			for i := range kept {
				kept[i] = make([]*node, 4<<10)
			}
			debug.FreeOSMemory()
		}
	})
	t.Cleanup(func() {
		stop.Store(true)
		running.Wait()
	})
}

func TestAThousandRunsBesideABusyCollector(t *testing.T) {
	needSampler(t)
	collectGarbage(t)
	warm, cold := ring(t, &alloc.Allocator{Populate: true}, 16), ring(t, new(alloc.Allocator), 100)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	a, b := new(node), new(node)
	for run := range 1000 {
		// It uses 256 KiB of stack, stores pointers, and lasts long enough to be preempted.
		work := func() {
			for start := time.Now(); time.Since(start) < 200*time.Microsecond; {
				descend(16, func() { post(warm) })
				a.next, b.next = b, a
			}
		}
		if run%10 != 0 {
			expect(t, openSampler, "", work)
			continue
		}
		page := cold[run/10*int(pageSize):][:pageSize]
		expect(t, openSampler, `1 page fault inside.*\n1 on sq 3 .*`, func() { work(); post(page) })
	}
	if runtime.ReadMemStats(&after); after.NumGC == before.NumGC {
		t.Error("the collector never ran")
	}
}
