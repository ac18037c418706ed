package alloc

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"qtrace/alloc/internal/memfd"
)

// newSegment maps a memfd only for its name in /proc/PID/maps. The mapping is
// private so that a forked child gets its own copy. Under a limit on file size
// the segment has fewer slots, but at least a page of them.
func newSegment(slots int) ([]slot, error) {
	fd, err := unix.MemfdCreate(registryName, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("memfd_create: %w", err)
	}
	defer func() { _ = unix.Close(fd) }()
	for size := slots * slotBytes; size > 0; size /= 2 {
		if err := memfd.Resize(fd, size); errors.Is(err, unix.EFBIG) {
			continue
		} else if err != nil {
			return nil, err
		}
		// One byte of a file makes its whole page usable.
		mem, err := mmap(max(size, pageSize), unix.MAP_PRIVATE, fd, 0)
		if err != nil {
			return nil, explainMapping(err)
		}
		return formatSegment(mem), nil
	}
	return segmentAfterEmptyFile(fd, slots)
}

// segmentAfterEmptyFile is for a limit of 0. The segment is anonymous memory,
// and a mapping of the file just before it gives the name.
func segmentAfterEmptyFile(fd, slots int) ([]slot, error) {
	mem, err := mmap(pageSize+slots*slotBytes, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, -1, 0)
	if err != nil {
		return nil, explainMapping(err)
	}
	segment := formatSegment(mem[pageSize:])
	_, errno := memoryCall(unix.SYS_MMAP, address(mem), uintptr(pageSize), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_FIXED, uintptr(fd), 0)
	if errno != 0 {
		return nil, errors.Join(explainMapping(fmt.Errorf("mmap %d bytes: %w", pageSize, errno)), munmap(mem))
	}
	return segment, nil
}

func formatSegment(mem []byte) []slot {
	segment := unsafe.Slice((*slot)(unsafe.Pointer(&mem[0])), len(mem)/slotBytes)
	h := headerOf(segment)
	h.slots = uint32(len(segment))
	h.used.Store(1)
	copy(h.magic[:], headerMagic)
	return segment
}
