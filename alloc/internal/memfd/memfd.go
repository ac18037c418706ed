// Package memfd sizes files that live in memory. RLIMIT_FSIZE applies to them too.
package memfd

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Resize is ftruncate, but above the limit it only returns EFBIG. The kernel
// also sends SIGXFSZ to the thread, which would reach [os/signal.Notify], or kill
// a C program that has this code as a library. To read the limit first is not
// enough, since it may be lowered at any moment.
func Resize(fd, bytes int) error {
	const kernelSetBytes = 8
	var signal, before unix.Sigset_t
	signal.Val[0] = 1 << (unix.SIGXFSZ - 1)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &signal, &before); err != nil {
		return fmt.Errorf("block SIGXFSZ: %w", err)
	}
	err := unix.Ftruncate(fd, int64(bytes))
	if errors.Is(err, unix.EFBIG) {
		var noWait unix.Timespec
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(&signal)), 0, uintptr(unsafe.Pointer(&noWait)), kernelSetBytes, 0, 0)
		err = fmt.Errorf("%d bytes are above the limit on file size (ulimit -f): %w", bytes, err)
	} else if err != nil {
		err = fmt.Errorf("ftruncate: %w", err)
	}
	return errors.Join(err, unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil))
}
