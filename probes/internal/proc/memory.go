package proc

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Read copies the process's memory at address, and returns the part of buffer
// that it could fill. The kernel refuses a device's registers.
func (f Folder) Read(address uint64, buffer []byte) []byte {
	local := []unix.Iovec{{Base: unsafe.SliceData(buffer)}}
	local[0].SetLen(len(buffer))
	n, _ := unix.ProcessVMReadv(f.ID, local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(buffer)}}, 0)
	return buffer[:max(n, 0)]
}

var oneNode = sync.OnceValue(func() bool {
	online := Setting("/sys/devices/system/node/online")
	return online == "0" || online == ""
})

// Node returns the NUMA node of a resident page, or -1. It moves nothing.
func (f Folder) Node(address uint64) int {
	if oneNode() {
		return 0
	}
	var node int32
	_, _, errno := unix.Syscall6(unix.SYS_MOVE_PAGES, uintptr(f.ID), 1, uintptr(unsafe.Pointer(&address)), 0, uintptr(unsafe.Pointer(&node)), 0)
	if errno != 0 || node < 0 {
		return -1
	}
	return int(node)
}
