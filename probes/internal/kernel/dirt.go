package kernel

import (
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// writesCleanPagesWithoutFault tries it, since arm64 hides FEAT_HAFDBS from user
// space. It takes several pages, for the thread may also fault elsewhere.
func writesCleanPagesWithoutFault() bool {
	const pages = 4
	memory, err := unix.Mmap(-1, 0, pages*int(PageSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(memory) }()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for page := range uint64(pages) {
		var before, after unix.Rusage
		word := As[uint32](memory[page*PageSize:])
		value := atomic.LoadUint32(word) // maps the page clean
		err := unix.Getrusage(unix.RUSAGE_THREAD, &before)
		atomic.StoreUint32(word, value+1)
		if err == nil && unix.Getrusage(unix.RUSAGE_THREAD, &after) == nil && after.Minflt == before.Minflt {
			return true
		}
	}
	return false
}
