// Package vfork makes system calls in a child process, for the settings that
// cannot be changed in one thread of a Go program. The child shares the caller's
// memory and runs no Go code: it is a loop in assembly over a list of calls.
package vfork

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// call is read by the assembly.
type call struct {
	number uintptr
	args   [5]uintptr
	// The child goes on after a call that succeeds, or that has this result.
	tolerated int
	result    int
}

// Script is the calls of one child, in order.
type Script struct {
	calls  []call
	pinned runtime.Pinner
}

// Add appends a call. The child ends at the first call that fails.
func (s *Script) Add(number uintptr, args ...uintptr) {
	c := call{number: number}
	copy(c.args[:], args)
	s.calls = append(s.calls, c)
}

// Tolerate lets the child go on if the call that was added last fails with errno.
func (s *Script) Tolerate(errno syscall.Errno) { s.calls[len(s.calls)-1].tolerated = -int(errno) }

// Address returns the argument for a pointer, which stays valid until the script has run.
func Address[T any](s *Script, pointer *T) uintptr {
	s.pinned.Pin(pointer)
	return uintptr(unsafe.Pointer(pointer))
}

// Text returns the argument for a C string.
func (s *Script) Text(text string) uintptr { return Address(s, &append([]byte(text), 0)[0]) }

// Texts returns the argument for a list of C strings, such as argv.
func (s *Script) Texts(texts []string) uintptr {
	list := make([]uintptr, len(texts)+1)
	for i, text := range texts {
		list[i] = s.Text(text)
	}
	return Address(s, &list[0])
}

// Result returns what the last call returned.
func (s *Script) Result() int { return s.calls[len(s.calls)-1].result }

// Run starts the child with the given flags of clone and with every signal
// blocked, and returns once it has exec'd or is exiting. The caller must [Reap]
// it, unless there is an error: that of clone, or of the call that failed.
func (s *Script) Run(flags uintptr) (pid int, err error) {
	defer s.pinned.Unpin()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// A handler of Go's would run in the child on this thread's stack.
	all, before := unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, unix.Sigset_t{}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return 0, err
	}
	pid = clone(flags|unix.CLONE_VM|unix.CLONE_VFORK, unsafe.SliceData(s.calls), len(s.calls))
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) // it has just worked
	if pid < 0 {
		return 0, syscall.Errno(-pid)
	}
	for _, c := range s.calls {
		if c.result < 0 && c.result != c.tolerated {
			Reap(pid)
			return 0, syscall.Errno(-c.result)
		}
	}
	return pid, nil
}

// Reap waits for a child to end.
func Reap(pid int) {
	for {
		if _, err := unix.Wait4(pid, nil, unix.WALL, nil); err != unix.EINTR {
			return
		}
	}
}

// clone returns the child's id, or a negated errno.
func clone(flags uintptr, calls *call, count int) int
