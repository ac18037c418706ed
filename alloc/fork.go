package alloc

import (
	"encoding/binary"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// Fork says what a forked child gets of some memory.
type Fork uint8

const (
	// Inherit makes no call: the child gets the memory.
	Inherit Fork = iota
	// DontFork keeps the memory from the child, with MADV_DONTFORK.
	DontFork
	// DontForkIfNeeded is Inherit if the kernel's RDMA core reports that fork
	// copies pinned pages, and DontFork if it does not or cannot be asked.
	DontForkIfNeeded
)

func (f Fork) check() error {
	if f > DontForkIfNeeded {
		return fmt.Errorf("%w: unknown Fork value %d", ErrConfig, f)
	}
	return nil
}

func (f Fork) applies() bool { return f == DontFork || f == DontForkIfNeeded && !copiesOnFork() }

// A Guard is one reference to the fork protection of some pages.
type Guard struct {
	mu   sync.Mutex
	mem  []byte // nil once released
	held span
}

// Protect keeps the pages of mem from forked children, as ibv_dontfork_range
// does. Guards and buffers may overlap: a page stays protected until the last
// one that touches it is released. The range is widened to whole pages, huge
// ones where it lies in them. If the kernel refuses any part, nothing changes.
//
// The counts are this package's own. Do not protect the same pages with
// madvise or libibverbs as well.
func Protect(mem []byte, fork Fork) (*Guard, error) {
	if err := fork.check(); err != nil {
		return nil, fmt.Errorf("protect: %w", err)
	}
	if len(mem) == 0 {
		return nil, fmt.Errorf("protect: %w: no bytes", ErrSize)
	}
	g := &Guard{mem: mem}
	if fork.applies() {
		g.held = spanOf(mem).round(pageSize)
		if err := tracker.hold(g.held); err != nil {
			return nil, fmt.Errorf("protect: %w", err)
		}
	}
	return g, nil
}

// Release drops the reference. Call it before unmapping the memory: until then
// whatever is mapped at those addresses counts as protected already. A second
// Release is ErrFreed; after any other error the guard still holds.
func (g *Guard) Release() error {
	if g == nil {
		return fmt.Errorf("release: nil guard: %w", ErrFreed)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.mem == nil {
		return fmt.Errorf("release: %w", ErrFreed)
	}
	if !g.held.empty() {
		if err := tracker.release(g.held); err != nil {
			return fmt.Errorf("release: %w", err)
		}
	}
	g.mem = nil
	return nil
}

// From include/uapi/rdma/rdma_netlink.h.
const (
	nldevSysGet     = 5<<10 | 6 // RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_SYS_GET)
	nldevCopyOnFork = 93        // RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK
)

// copiesOnFork asks the kernel what ibv_is_fork_initialized asks.
var copiesOnFork = sync.OnceValue(func() bool {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_RDMA)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	query, err := binary.Append(nil, binary.NativeEndian,
		unix.NlMsghdr{Len: unix.SizeofNlMsghdr, Type: nldevSysGet, Flags: unix.NLM_F_REQUEST})
	if err != nil || unix.Sendto(fd, query, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}) != nil {
		return false
	}
	// The kernel queues its reply before the send returns.
	reply := make([]byte, 1024)
	n, _, err := unix.Recvfrom(fd, reply, unix.MSG_DONTWAIT)
	return err == nil && saysCopyOnFork(reply[:n])
})

func saysCopyOnFork(reply []byte) bool {
	if len(reply) < unix.SizeofNlMsghdr || binary.NativeEndian.Uint16(reply[4:]) != nldevSysGet {
		return false
	}
	for attrs := reply[unix.SizeofNlMsghdr:]; len(attrs) > unix.SizeofNlAttr; {
		length := int(binary.NativeEndian.Uint16(attrs))
		if length < unix.SizeofNlAttr {
			break
		}
		if binary.NativeEndian.Uint16(attrs[2:]) == nldevCopyOnFork {
			return attrs[unix.SizeofNlAttr] != 0
		}
		attrs = attrs[min(roundUp(length, unix.NLA_ALIGNTO), len(attrs)):]
	}
	return false
}
