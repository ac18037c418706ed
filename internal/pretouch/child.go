package pretouch

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// span is a struct iovec.
type span struct{ base, length uintptr }

// message is a [Request] on its way to the child.
type message struct {
	thread uintptr
	folder [32]byte // the path, as a C string
	inode  uint64   // a folder in /proc gets a new one with each owner of the id
	target span
	nodes  uint64 // a mask with one bit, or none
}

// child is all the memory that the child uses. It has only the thread that forked, so it must not
// enter the Go runtime: it makes raw system calls, allocates nothing and never grows its stack.
type child struct {
	socket, parentSocket uintptr
	name                 [16]byte
	source               span
	message              message
	folder               unix.Statx_t
	result               unix.Errno
}

// fork returns only in the parent, which gets no SIGCHLD.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (c *child) fork() (pid uintptr, errno unix.Errno) {
	const lastDescriptor = 1<<32 - 1
	if pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, 0, 0, 0, 0, 0, 0); pid != 0 || errno != 0 {
		return pid, errno
	}
	// If it is ever stuck, it must not keep probes attached or a pipe open.
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, c.parentSocket, 0, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE_RANGE, 0, c.socket-1, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE_RANGE, c.socket+1, lastDescriptor, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&c.name)), 0, 0, 0, 0)
	for {
		n, _, _ := syscall.RawSyscall6(unix.SYS_READ, c.socket, uintptr(unsafe.Pointer(&c.message)), unsafe.Sizeof(c.message), 0, 0, 0)
		if n != unsafe.Sizeof(c.message) {
			_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
		}
		c.result = c.touch()
		_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, c.socket, uintptr(unsafe.Pointer(&c.result)), unsafe.Sizeof(c.result), 0, 0, 0)
	}
}

//go:nosplit
//go:norace
//go:nocheckptr
func (c *child) touch() unix.Errno {
	const preferred, maskBits = 1, 65 // MPOL_PREFERRED; the kernel takes one from the number of bits
	m := &c.message
	if m.nodes != 0 { // a node that is not allowed here leaves the choice to the kernel
		_, _, _ = syscall.RawSyscall6(unix.SYS_SET_MEMPOLICY, preferred, uintptr(unsafe.Pointer(&m.nodes)), maskBits, 0, 0, 0)
	}
	// The call takes an id and no pidfd, so the id is checked last of all.
	_, _, errno := syscall.RawSyscall6(unix.SYS_STATX, 0, uintptr(unsafe.Pointer(&m.folder)), 0, unix.STATX_INO, uintptr(unsafe.Pointer(&c.folder)), 0)
	if errno != 0 || c.folder.Ino != m.inode {
		return unix.ESRCH
	}
	_, _, errno = syscall.RawSyscall6(unix.SYS_PROCESS_VM_WRITEV, m.thread, uintptr(unsafe.Pointer(&c.source)), 1, uintptr(unsafe.Pointer(&m.target)), 1, 0)
	return errno
}
