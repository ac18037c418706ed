// Package alloctest fails a Go test whose code takes a page fault. It needs
// neither root nor cgo, and works on any memory, not only on that of alloc.
package alloctest

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"qtrace/alloc/internal/named"
)

// NoFaults calls f once, and fails the test if the calling thread takes a page
// fault inside it. The message names the alloc buffer, or else the mapping, and
// the line of code. Other goroutines are not watched.
//
// The program's code and 512 KiB of stack are faulted in beforehand. Faults of
// the Go scheduler and the garbage collector do not count, but those on memory
// that f allocates do: whether they happen is up to the runtime, so f should not allocate.
//
// Where perf_event_open is forbidden the count is getrusage's alone. It then has
// no lines of code and includes the runtime's faults, and under the race detector,
// whose own faults cannot be told apart, the test is skipped.
func NoFaults(t testing.TB, f func()) {
	t.Helper()
	noFaults(t, f, openSampler)
}

func noFaults(t testing.TB, f func(), open func() (*sampler, error)) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	mappings, err := readMappings()
	if err != nil {
		t.Fatalf("alloctest: %v", err)
		return
	}
	prepareProgram(mappings)
	prepareThread()

	w := watch{parts: named.Parts(), mappings: mappings}
	if w.sampler, w.unsampled = open(); w.sampler != nil {
		defer w.sampler.close()
	} else {
		w.absent = absentPages(w.parts)
	}
	onWarmStack(func() { w.call(f) })

	switch {
	case w.err != nil:
		t.Fatalf("alloctest: getrusage: %v", w.err)
	case w.faults == 0:
	case raceDetector && (w.sampler == nil || w.sampler.overflowed()):
		t.Skipf("alloctest: cannot tell the race detector's page faults from the function's; run without -race")
	default:
		if message := w.describe(); message != "" {
			t.Errorf("%s", message)
		}
	}
}

// A watch is one call of NoFaults.
type watch struct {
	parts    []named.Part // from before the call, since f may free them
	mappings []mapping

	sampler   *sampler
	unsampled error // why there is no sampler
	absent    []int // without one, the absent pages of each part before the call

	faults int // as getrusage counts them
	err    error
}

// call does nothing between its two readings but call f.
func (w *watch) call(f func()) {
	var before, after unix.Rusage
	w.sampler.start()
	if w.err = unix.Getrusage(unix.RUSAGE_THREAD, &before); w.err != nil {
		return
	}
	f()
	w.err = unix.Getrusage(unix.RUSAGE_THREAD, &after)
	w.sampler.stop()
	w.faults = int(after.Minflt + after.Majflt - before.Minflt - before.Majflt)
}
