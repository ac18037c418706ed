package probes

import (
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// measureFaultCost returns [trace.Start.FaultCost], or 0 if the trial fails. It must run before
// anything is traced. The faults are reads of untouched pages, for which the kernel does least.
func (s *Session) measureFaultCost() time.Duration {
	const rounds, pages = 9, 16 // the smallest ring holds the records of one round
	size := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, rounds*pages*size, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return 0
	}
	defer func() { _ = unix.Munmap(memory) }()
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // it fails where there are no huge pages

	emit := s.emit
	s.emit = func(event trace.Event) {
		if _, isTrial := event.(*trace.Fault); !isTrial {
			emit(event)
		}
	}
	defer func() { s.drain(); s.emit = emit }()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	events := s.kernel.NewEvents()
	defer events.Close()
	if _, err := events.Cover(unix.Gettid(), kernel.TaskFacts{}); err != nil {
		return 0
	}
	var costs []time.Duration
	for round := range slices.Chunk(memory, pages*size) {
		began := time.Now()
		readPages(round, size)
		costs = append(costs, time.Since(began)/pages)
		s.drain()
	}
	slices.Sort(costs)
	return costs[rounds/2]
}

//go:noinline
func readPages(memory []byte, pageSize int) (sum byte) {
	for at := 0; at < len(memory); at += pageSize {
		sum += memory[at]
	}
	return sum
}
