package probes

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

const (
	ringFull    = "the ring was full; raise --ring-size, or give qtrace more CPU time"
	runsSkipped = "the kernel skipped the probe while another BPF program or map call had the CPU"
	uringAdvice = "madvise went through io_uring, where qtrace sees neither range nor advice"
)

// lossCounts is what has been reported as lost.
type lossCounts struct {
	reported       kernel.Losses
	skippedFaults  uint64
	skippedKprobes uint64
	preempted      skipCount
	comparedAt     time.Time
}

func (s *Session) reportLoss(faults, others uint64, reason string) {
	if faults+others > 0 {
		s.deliver(&trace.Loss{Header: s.decoder.Now(0), Faults: faults, Others: others, Reason: reason})
	}
}

func (s *Session) hasLostRecords() bool {
	now := s.kernel.Losses()
	return now.Records+now.Unpaired > 0
}

// updateLosses brings the tallies and the losses up to date.
func (s *Session) updateLosses() {
	const compareEvery = 30 * time.Second
	now := s.kernel.Losses()
	if s.kernel.TakeAdviceTallies() || now.Records != s.reported.Records || s.kernel.Seen() > s.decoder.Faults()+now.Faults {
		s.collectTallies(now.Records != s.reported.Records)
	}
	s.reportLosses(now)
	switch {
	case s.comparedAt.IsZero():
		s.comparedAt = time.Now()
	case time.Since(s.comparedAt) > compareEvery || s.options.CountLosses != nil && s.options.CountLosses():
		s.compareWithPerf()
		s.comparedAt = time.Now()
	case s.preempted.inDoubt():
		s.reportSkippedRuns()
	}
}

// collectTallies also ends the processes whose exit was lost, if any may have been.
func (s *Session) collectTallies(exitsLost bool) {
	gone := slices.DeleteFunc(s.Processes(), func(pid int) bool {
		folder, err := proc.Open(pid)
		if err != nil {
			return false
		}
		defer folder.Close()
		return s.kernel.SendTally(kernel.Task(folder.FD))
	})
	s.drain()
	if exitsLost {
		for _, pid := range gone {
			s.decoder.EndLost(pid)
		}
	}
}

func (s *Session) reportLosses(now kernel.Losses) {
	before := s.reported
	s.reported = now
	s.reportLoss(now.Faults-before.Faults, now.Records-before.Records, ringFull)
	if now.Unpaired != before.Unpaired {
		s.reportLoss(0, now.Unpaired-before.Unpaired, s.hooksInUse().unpaired())
	}
	s.reportLoss(0, now.Uring-before.Uring, uringAdvice)
	if now.NoRoom != before.NoRoom {
		processes, threads := s.kernel.Limits()
		s.reportLoss(0, now.NoRoom-before.NoRoom, fmt.Sprintf("more than %d processes or %d threads were traced at once", processes, threads))
	}
}

// compareWithPerf compares perf's own count with the runs of the program, while both still grow.
func (s *Session) compareWithPerf() {
	counted := s.kernel.ClosedCount()
	for f := range s.families {
		counted += f.events.Count()
	}
	// Each CPU may be between counting a fault and running the program.
	if known := s.kernel.Seen() + s.skippedFaults + uint64(runtime.NumCPU()); counted > known {
		s.skippedFaults += counted - known
		s.reportLoss(counted-known, 0, runsSkipped)
	}
	s.reportSkippedRuns()
}

// reportFinalLosses makes the faults in the stream and the lost ones add up to
// perf's count. The events must be closed, and the ring drained.
func (s *Session) reportFinalLosses() {
	if lost := s.kernel.Losses().Records > 0; lost || s.kernel.TakeAdviceTallies() {
		s.collectTallies(lost)
	}
	s.reportLosses(s.kernel.Losses())
	if known := s.decoder.Faults() + s.reported.Faults + s.skippedFaults; s.kernel.ClosedCount() > known {
		s.reportLoss(s.kernel.ClosedCount()-known, 0, runsSkipped)
	}
	s.reportLastSkippedRuns()
}
