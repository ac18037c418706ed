// Package pretouch takes another process's write faults for it, and writes nothing.
//
// process_vm_writev pins the remote pages for writing before it copies. Its source
// here cannot be read, so the copy fails at its first byte. That order is the kernel's
// habit and not its promise, and a bad remote address gives the same EFAULT, so a
// caller must try it on a child first, and look at the page tables afterwards.
package pretouch

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Name is that of a helper's process.
const Name = "qtrace-warm"

// BatchBytes is the most for one call. The kernel holds the mmap lock for reading
// all through it, and touches no more than 1,024 pages before it fails.
const BatchBytes = 256 << 10

// Errors of [Helper.Wait], besides those of the system call.
var (
	ErrGone    = errors.New("the process has ended")
	ErrPending = errors.New("the call has not returned")
)

// Helper is a child process that makes the calls. They wait for the target's mmap lock in a way that
// no signal ends, and a thread that is stuck there would keep its whole process from exiting.
//
// The child is a fork that shares nothing with its parent but a socket, and ends when that is closed.
type Helper struct {
	PID    int
	socket int
}

// Request is one call.
type Request struct {
	// Thread is any thread of the target. Folder is a descriptor of /proc/Thread that was
	// opened while the id was known to be right. No call is made once it is another's.
	Thread, Folder int
	Address, Bytes uint64
	// Node is where new pages should go unless their mapping has a policy, or -1.
	// The kernel would otherwise put them near the helper.
	Node int
}

// Start forks a helper.
func Start() (*Helper, error) {
	unreadable, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	defer func() { _ = unix.Munmap(unreadable) }() // the child keeps its own
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer func() { _ = unix.Close(sockets[1]) }()
	c := &child{socket: uintptr(sockets[1]), parentSocket: uintptr(sockets[0]), source: span{uintptr(unsafe.Pointer(&unreadable[0])), 1}}
	copy(c.name[:], Name)

	// Go's signal handlers cannot run in the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	all, before := unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, unix.Sigset_t{}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before) // it fails only for a bad argument
	pid, errno := c.fork()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	if errno != 0 {
		_ = unix.Close(sockets[0])
		return nil, os.NewSyscallError("fork", errno)
	}
	return &Helper{PID: int(pid), socket: sockets[0]}, nil
}

// Begin sends a request of at most [BatchBytes]. The one before must have been answered.
func (h *Helper) Begin(r Request) error {
	var folder unix.Stat_t
	if err := unix.Fstat(r.Folder, &folder); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	m := message{thread: uintptr(r.Thread), inode: folder.Ino, target: span{uintptr(r.Address), uintptr(r.Bytes)}}
	copy(m.folder[:], "/proc/"+strconv.Itoa(r.Thread))
	if r.Node >= 0 && r.Node < 64 {
		m.nodes = 1 << r.Node
	}
	return os.NewSyscallError("send", unix.Send(h.socket, bytesOf(&m), unix.MSG_NOSIGNAL))
}

// Wait returns the result of the request, or [ErrPending] once the time is up. Nil
// says that the call failed as it should, and not that any page was touched.
func (h *Helper) Wait(limit time.Duration) error {
	timeout := unix.NsecToTimespec(limit.Nanoseconds())
	if ready, _ := unix.Ppoll([]unix.PollFd{{Fd: int32(h.socket), Events: unix.POLLIN}}, &timeout, nil); ready <= 0 {
		return ErrPending // EINTR is an early end like any other
	}
	var errno unix.Errno
	if n, _ := unix.Read(h.socket, bytesOf(&errno)); n != len(bytesOf(&errno)) {
		return fmt.Errorf("%s was killed in process_vm_writev", Name)
	}
	switch errno {
	case unix.EFAULT:
		return nil
	case unix.ESRCH:
		return ErrGone
	case 0:
		return errors.New("process_vm_writev took memory that cannot be read")
	}
	return os.NewSyscallError("process_vm_writev", errno)
}

// Touch is Begin and Wait for each batch of a request, whose target is known not to hold a call up.
func (h *Helper) Touch(r Request) error {
	for end := r.Address + r.Bytes; r.Address < end; r.Address += BatchBytes {
		r.Bytes = min(end-r.Address, BatchBytes)
		if err := h.Begin(r); err != nil {
			return err
		}
		err := ErrPending
		for errors.Is(err, ErrPending) {
			err = h.Wait(time.Second)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Close kills the helper. It does not wait for one that is stuck, which ends when the kernel lets it.
func (h *Helper) Close() {
	const patience = time.Second
	_, _ = unix.Kill(h.PID, unix.SIGKILL), unix.Close(h.socket) // the id is its own until it is reaped
	reaped := make(chan struct{})
	go func() {
		defer close(reaped)
		for {
			if _, err := unix.Wait4(h.PID, nil, unix.WALL, nil); !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}()
	select {
	case <-reaped:
	case <-time.After(patience):
	}
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}
