package alloc

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

var pageSize = os.Getpagesize()

// briefBytes is the most memory that a call may work on without telling the
// scheduler. Such a call takes no longer than the faults that it stands for.
const briefBytes = 1 << 20

// memoryCall makes a system call whose first arguments are an address and a
// length. Tests replace it to inject failures.
var memoryCall = func(trap, addr, length, a3, a4, a5, a6 uintptr) (uintptr, unix.Errno) {
	if length <= briefBytes {
		r, _, errno := unix.RawSyscall6(trap, addr, length, a3, a4, a5, a6)
		return r, errno
	}
	r, _, errno := unix.Syscall6(trap, addr, length, a3, a4, a5, a6)
	return r, errno
}

func address(mem []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(mem))) }

// mmap stands in for unix.Mmap, which keeps a locked table of its mappings and
// cannot unmap part of one.
func mmap(size, flags, fd, offset int) ([]byte, error) {
	addr, errno := memoryCall(unix.SYS_MMAP, 0, uintptr(size), unix.PROT_READ|unix.PROT_WRITE,
		uintptr(flags), uintptr(fd), uintptr(offset))
	if errno != 0 {
		return nil, fmt.Errorf("mmap %d bytes: %w", size, errno)
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, addr)), size), nil
}

func munmap(mem []byte) error {
	if len(mem) == 0 {
		return nil
	}
	if _, errno := memoryCall(unix.SYS_MUNMAP, address(mem), uintptr(len(mem)), 0, 0, 0, 0); errno != 0 {
		return fmt.Errorf("munmap %d bytes: %w", len(mem), errno)
	}
	return nil
}

var adviceNames = map[int]string{
	unix.MADV_DONTFORK: "DONTFORK", unix.MADV_DOFORK: "DOFORK", unix.MADV_POPULATE_WRITE: "POPULATE_WRITE",
}

func madvise(s span, advice int) error {
	if _, errno := memoryCall(unix.SYS_MADVISE, s.start, s.end-s.start, uintptr(advice), 0, 0, 0); errno != 0 {
		return fmt.Errorf("madvise %s %#x-%#x: %w", adviceNames[advice], s.start, s.end, errno)
	}
	return nil
}

func isMapped(page uintptr) bool {
	var state byte
	_, _, errno := unix.RawSyscall(unix.SYS_MINCORE, page, 1, uintptr(unsafe.Pointer(&state)))
	return errno != unix.ENOMEM
}

// mapAligned maps anonymous memory. The kernel aligns to the page; for more,
// it maps slack and trims it.
func mapAligned(size, align, page, flags int) ([]byte, error) {
	mem, err := mmap(size+align-page, flags, -1, 0)
	if err != nil || align == page {
		return mem, err
	}
	lead := int(roundUp(address(mem), uintptr(align)) - address(mem))
	if err := munmap(mem[:lead]); err != nil {
		return nil, errors.Join(err, munmap(mem))
	}
	mem = mem[lead:]
	if err := munmap(mem[size:]); err != nil {
		return nil, errors.Join(err, munmap(mem))
	}
	return mem[:size:size], nil
}

// explainMapping names the cause of a failed mmap or munmap. The kernel gives
// ENOMEM for the map count too, and EAGAIN for the limit on locked memory.
func explainMapping(err error) error {
	switch {
	case errors.Is(err, unix.ENOMEM) && atMapLimit():
		return fmt.Errorf("%w: %w", ErrMapCount, err)
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.EAGAIN):
		return fmt.Errorf("%w: %w", ErrNoMemory, err)
	}
	return err
}

// explainAdvice names the cause of failed fork advice. madvise_vma_behavior
// turns a failed split into EAGAIN, and keeps ENOMEM for holes. Linux 5.10 gives ENOMEM for both.
func explainAdvice(err error) error {
	switch {
	case errors.Is(err, unix.EINVAL), !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.ENOMEM):
		return err
	case atMapLimit():
		return fmt.Errorf("%w: %w", ErrMapCount, err)
	case errors.Is(err, unix.ENOMEM):
		return fmt.Errorf("part of the range is not mapped: %w", err)
	}
	return fmt.Errorf("%w: %w", ErrNoMemory, err)
}
