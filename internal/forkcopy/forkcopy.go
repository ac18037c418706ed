// Package forkcopy asks the kernel whether fork gives a child its own copy of pinned pages.
package forkcopy

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// From include/uapi/rdma/rdma_netlink.h.
const (
	nldevSysGet     = 5<<10 | 6 // RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_SYS_GET)
	nldevCopyOnFork = 93        // RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK
)

// Ask asks what ibv_is_fork_initialized asks. There is no answer without the RDMA
// core, which the question itself makes the kernel load if it can.
func Ask() (copies, answered bool) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_RDMA)
	if err != nil {
		return false, false
	}
	defer func() { _ = unix.Close(fd) }()
	query, err := binary.Append(nil, binary.NativeEndian,
		unix.NlMsghdr{Len: unix.SizeofNlMsghdr, Type: nldevSysGet, Flags: unix.NLM_F_REQUEST})
	if err != nil || unix.Sendto(fd, query, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}) != nil {
		return false, false
	}
	// The kernel queues its reply before the send returns.
	reply := make([]byte, 1024)
	n, _, err := unix.Recvfrom(fd, reply, unix.MSG_DONTWAIT)
	return err == nil && saysCopyOnFork(reply[:n]), err == nil
}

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
		attrs = attrs[min((length+unix.NLA_ALIGNTO-1)&^(unix.NLA_ALIGNTO-1), len(attrs)):]
	}
	return false
}
