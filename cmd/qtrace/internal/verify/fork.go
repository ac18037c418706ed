package verify

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// stamp is what a parent writes for its child to find.
const stamp = 0x5a

// fork has a real child read one byte, which the parent has just written.
func (s *trial) fork(target *byte) error {
	*target = stamp
	// Go's handlers cannot run in the child. A blocked SIGSEGV kills it all the
	// same, and since it has a handler the kernel logs nothing.
	var all, old unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &old); err != nil {
		return fmt.Errorf("block signals: %w", err)
	}
	pid, errno := forkAndRead(target)
	err := unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil)
	if errno != 0 {
		return os.NewSyscallError("fork", errno)
	}
	var status unix.WaitStatus
	for {
		if _, waitErr := unix.Wait4(pid, &status, 0, nil); !errors.Is(waitErr, unix.EINTR) {
			s.Child = &Forked{PID: pid, SawData: status.Exited() && status.ExitStatus() == stamp}
			if status.Signaled() {
				s.Child.Signal = unix.SignalName(status.Signal())
			}
			return errors.Join(err, os.NewSyscallError("wait4", waitErr))
		}
	}
}

// forkAndRead makes a child that exits with the byte as its status. The child
// has only this thread, so it must not enter the runtime.
//
//go:nosplit
//go:norace
func forkAndRead(target *byte) (int, unix.Errno) {
	pid, _, errno := unix.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno == 0 && pid == 0 {
		_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0, 0) // no core file
		_, _, _ = unix.RawSyscall(unix.SYS_EXIT_GROUP, uintptr(*target), 0, 0)
	}
	return int(pid), errno
}
