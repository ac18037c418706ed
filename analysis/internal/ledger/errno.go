package ledger

import (
	"fmt"
	"syscall"
)

// The numbers are Linux's, so that a recording reads the same anywhere.
const (
	ErrPermission = syscall.Errno(1)
	ErrAgain      = syscall.Errno(11)
	ErrNoMemory   = syscall.Errno(12)
	ErrFault      = syscall.Errno(14)
	ErrInvalid    = syscall.Errno(22)

	ErrBadFile      = syscall.Errno(9)
	ErrNoSpace      = syscall.Errno(28)
	ErrNoMethod     = syscall.Errno(93)
	ErrNotSupported = syscall.Errno(95)
)

var errnoNames = map[syscall.Errno]string{
	ErrPermission: "EPERM", 4: "EINTR", ErrAgain: "EAGAIN", ErrNoMemory: "ENOMEM", ErrFault: "EFAULT", ErrInvalid: "EINVAL", 133: "EHWPOISON",
	2: "ENOENT", 5: "EIO", 7: "E2BIG", ErrBadFile: "EBADF", 13: "EACCES", 16: "EBUSY", 19: "ENODEV", ErrNoSpace: "ENOSPC", 38: "ENOSYS",
	75: "EOVERFLOW", ErrNoMethod: "EPROTONOSUPPORT", ErrNotSupported: "EOPNOTSUPP", 121: "EREMOTEIO",
}

// ErrnoName returns a name such as "ENOMEM".
func ErrnoName(errno syscall.Errno) string {
	if name, ok := errnoNames[errno]; ok {
		return name
	}
	return fmt.Sprintf("errno %d", int(errno))
}
