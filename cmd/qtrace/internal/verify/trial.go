package verify

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"qtrace/alloc"
)

// An outcome is what a variant's process knows of itself, without the tracer.
type outcome struct {
	Observed
	PID, TID int
	Windows  []window
	Times    Times
	Skipped  string // why the host cannot run it
}

// A window is a span of time on the variant's thread. It opens and closes with a
// fault on a page of its own, which shows the tracer where getrusage was read.
type window struct {
	Name        string
	Open, Close uint64
	Faults      uint64 // between those two, by getrusage
}

// A trial is one run of a variant.
type trial struct {
	Shape
	outcome
	timed   bool
	marks   []byte // untouched pages
	release []func() error
}

var pageSize = os.Getpagesize()

// runJob runs one job, in a process that does nothing else.
func runJob(j job, shape Shape, timed bool) (outcome, error) {
	v := findVariant(j)
	if v == nil {
		return outcome{}, fmt.Errorf("no variant %q", j.Variant)
	}
	runtime.LockOSThread()
	// A transparent huge page would take one fault for hundreds of pages.
	if err := unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0); err != nil {
		return outcome{}, fmt.Errorf("turn transparent huge pages off: %w", err)
	}
	if timed { // a short first run pages the code in
		if _, err := v.try(Shape{1, shape.EntryBytes}, timed); err != nil {
			return outcome{}, err
		}
	}
	return v.try(shape, timed)
}

func (v *variant) try(shape Shape, timed bool) (_ outcome, err error) {
	const marks = 4
	s := &trial{Shape: shape, timed: timed, outcome: outcome{PID: os.Getpid(), TID: unix.Gettid()}}
	if s.marks, err = mapPages(marks * pageSize); err != nil {
		return outcome{}, err
	}
	moves := pageMoves()
	err = v.run(s)
	if errors.Is(err, alloc.ErrNoHugePages) {
		s.Skipped, err = "too few huge pages are free; reserve some with sysctl vm.nr_hugepages", nil
	}
	kept, keptErr := dontForkBytes()
	for _, release := range slices.Backward(s.release) {
		err = errors.Join(err, release())
	}
	left, leftErr := dontForkBytes()
	s.DontForkBytes, s.DontForkLeft, s.PagesMoved = kept, left, pageMoves() != moves
	return s.outcome, errors.Join(err, keptErr, leftErr)
}

// mapPages maps memory that alloc knows nothing of. It stays until the process
// ends, so that advice that is left on it shows.
func mapPages(size int) ([]byte, error) {
	mem, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	return mem, os.NewSyscallError("mmap", err)
}

// mark takes a fault and then reads the thread's count. No other fault can come
// between the two: the first call has brought in the code and the stack, and
// RawSyscall never enters the scheduler.
func (s *trial) mark() (address, faults uint64) {
	page := &s.marks[0]
	s.marks = s.marks[pageSize:]
	var usage unix.Rusage
	for _, touch := range [...]*byte{new(byte), page} {
		*touch = 1
		// If this fails, the count is wrong and the check says so.
		_, _, _ = unix.RawSyscall(unix.SYS_GETRUSAGE, unix.RUSAGE_THREAD, uintptr(unsafe.Pointer(&usage)), 0)
	}
	return uint64(uintptr(unsafe.Pointer(page))), uint64(usage.Minflt + usage.Majflt)
}

func (s *trial) watch(name string, work func() error) error {
	opened, before := s.mark()
	err := work()
	closed, after := s.mark()
	s.Windows = append(s.Windows, window{name, opened, closed, max(after, before+1) - before - 1})
	return err
}

// allocate times the making of a variant's buffers.
func (s *trial) allocate(work func() error) error {
	return s.watch(allocating, func() error {
		start := time.Now()
		defer func() { s.Times.Allocate = time.Since(start) }()
		return work()
	})
}

// The names of the windows.
const (
	allocating = "allocating"
	posting    = "posting"
)

// lap makes that many posts, and times each if the pass is not traced.
func (s *trial) lap(posts int, post func(i int) error) error {
	s.Posts = posts
	var times []time.Duration
	if s.timed {
		times = slices.Repeat([]time.Duration{1}, posts) // not zero, so that its pages are present
	}
	origin := time.Now()
	start := time.Since(origin) // brings the clock's code in
	err := s.watch(posting, func() error {
		for i := range posts {
			start = time.Since(origin)
			if err := post(i); err != nil {
				return err
			}
			if s.timed {
				times[i] = time.Since(origin) - start
			}
		}
		return nil
	})
	if s.timed {
		slices.Sort(times)
		s.Times.P50, s.Times.P99, s.Times.Worst = times[(posts-1)/2], times[(99*posts-1)/100], times[posts-1]
	}
	return err
}
