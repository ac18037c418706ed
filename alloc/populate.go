package alloc

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// populate makes every page of mem present and writable without changing it.
// MAP_POPULATE gives up silently, so memory that was mapped with it is checked.
func populate(mem []byte, prefaulted bool) error {
	if prefaulted {
		return checkResident(mem)
	}
	if !knowsPopulate() {
		touch(mem)
		return nil
	}
	if err := madvise(spanOf(mem).round(pageSize), unix.MADV_POPULATE_WRITE); err != nil {
		return fmt.Errorf("%w: %w", ErrPopulate, err)
	}
	return nil
}

// knowsPopulate is false before Linux 5.14. Advice on no bytes fails only if the kernel
// does not know it, and asking first keeps an expected refusal out of a tracer's findings.
func knowsPopulate() bool { return !errors.Is(madvise(span{}, unix.MADV_POPULATE_WRITE), unix.EINVAL) }

// touch writes to each page. Adding zero atomically keeps the contents, and
// takes one fault where a load and a store would take two.
func touch(mem []byte) {
	for i := 0; i < len(mem); i += pageSize - int(address(mem[i:]))%pageSize {
		word := unsafe.Add(unsafe.Pointer(&mem[i]), -int(address(mem[i:])%4))
		atomic.AddUint32((*uint32)(word), 0)
	}
}

func checkResident(mem []byte) error {
	var states [512]byte
	missing := 0
	for rest := mem; len(rest) > 0; {
		pages := min(len(rest)/pageSize, len(states))
		_, _, errno := unix.RawSyscall(unix.SYS_MINCORE, address(rest), uintptr(pages*pageSize), uintptr(unsafe.Pointer(&states)))
		if errno != 0 {
			return fmt.Errorf("%w: mincore: %w", ErrPopulate, errno)
		}
		for _, state := range states[:pages] {
			missing += int(^state & 1)
		}
		rest = rest[pages*pageSize:]
	}
	if missing > 0 {
		return fmt.Errorf("%w: %d of %d pages are missing; check the memory limit", ErrPopulate, missing, len(mem)/pageSize)
	}
	return nil
}
