package alloctest

import (
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

var pageSize = uintptr(os.Getpagesize())

// prepareProgram maps the pages of the program and its libraries, which would
// otherwise fault or not by what ran earlier. Their variables stay unwritten,
// unless coverage counters lie among them.
func prepareProgram(mappings []mapping) {
	isCode := map[string]bool{}
	for _, m := range mappings {
		if m.permissions == "r-xp" && strings.HasPrefix(m.path, "/") {
			isCode[m.path] = true
		}
	}
	for i, m := range mappings {
		isBSS := m.path == "" && i > 0 && isCode[mappings[i-1].path] && mappings[i-1].end == m.start
		switch {
		case m.permissions == "rw-p" && testing.CoverMode() != "" && (isCode[m.path] || isBSS):
			touch(m.start, m.end, true)
		case isCode[m.path] && m.permissions[0] == 'r' && m.permissions[3] == 'p', m.path == "[vdso]":
			runtime.KeepAlive(touch(m.start, m.end, false))
		}
	}
}

// touch faults pages in and changes no byte, whatever other threads do with them.
// The result only keeps the compiler from dropping the loads.
//
//go:noinline
//go:norace
//go:nocheckptr
func touch(start, end uintptr, write bool) (sum uint32) {
	if raceDetector && write {
		return 0 // its atomic operations need shadow memory, which these pages may lack
	}
	defer func() { _ = recover() }() // a page past the end of a file
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	for at := start; at < end; at = (at + pageSize) &^ (pageSize - 1) {
		word := (*uint32)(unsafe.Add(nil, at))
		if write {
			atomic.AddUint32(word, 0)
		} else {
			sum += *word
		}
	}
	return sum
}

// prepareThread takes now the faults that a preemption of this thread would take later.
func prepareThread() {
	startSpareThreads()
	// The kernel writes to the signal stack itself, and no sample would show such a fault.
	var stack struct {
		start uintptr
		_     int32
		size  uintptr
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SIGALTSTACK, 0, uintptr(unsafe.Pointer(&stack)), 0); errno == 0 && stack.size > 0 {
		_, _, _ = unix.RawSyscall(unix.SYS_GETRANDOM, stack.start, stack.size, unix.GRND_NONBLOCK) // any call that fills it will do
	}
	time.Sleep(time.Microsecond) // runs the scheduler on this thread's own stack
}

// startSpareThreads leaves the runtime with idle threads. A locked thread that is
// preempted hands its work to one, and otherwise has to allocate and start it.
var startSpareThreads = sync.OnceFunc(func() {
	var locked, ended sync.WaitGroup
	threads := 2*runtime.GOMAXPROCS(0) + 4
	locked.Add(threads)
	for range threads {
		ended.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	ended.Wait()
})

const frameBytes = 16 << 10

// onWarmStack calls f with 512 KiB of stack that has been written. The collector
// moves a stack to fresh pages when less than a quarter of it is in use, so f is
// called from under frames that fill that much of 1 MiB.
func onWarmStack(f func()) {
	descend(17, func() {
		descend(33, func() {})
		f()
	})
}

//go:noinline
func descend(frames int, bottom func()) {
	var frame [frameBytes]byte
	keep(&frame) // so that it is cleared on the way down
	if frames > 1 {
		descend(frames-1, bottom)
	} else {
		bottom()
	}
}

//go:noinline
func keep(*[frameBytes]byte) {}
