package probes

import (
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// hooksInUse decides the advice that goes with a missed call.
type hooksInUse struct {
	calls      trace.Mechanism // of the memory calls
	spares     bool
	hasKprobes bool // the kernel has them
}

func (s *Session) hooksInUse() hooksInUse {
	return hooksInUse{s.kernel.Mechanism(kernel.GroupCalls), s.kernel.HasSpares(), kernel.HasKprobes()}
}

func (h hooksInUse) preempted() string {
	const reason = "the kernel skipped a hook that was busy on that CPU with preempted threads; "
	switch {
	case !h.spares:
		return reason + "kernel preemption seemed off when the trace began: trace again, with /sys/kernel/debug readable"
	case h.hasKprobes && h.calls != trace.MechanismKprobe:
		return reason + "run fewer threads on each CPU, or try --hooks kprobe"
	}
	return reason + "run fewer threads on each CPU"
}

func (h hooksInUse) unpaired() string {
	const reason = "a kprobe missed the entry or the return of a call; "
	if h.calls == trace.MechanismKprobe {
		return reason + "--hooks tracepoint follows any number of threads"
	}
	return reason + "have fewer threads register memory or destroy queues at once"
}

const kprobeSkipped = "the kernel skipped a kprobe while another BPF program or map call had the CPU; stop that tracer"

// skipCount tells lost events from those whose thread is still on its way to a spare.
// Such a thread may be preempted too, so only a count that stays up is a loss.
type skipCount struct {
	reported uint64
	least    uint64    // of the readings since roseAt
	roseAt   time.Time // zero unless the count is in doubt
}

func (c *skipCount) inDoubt() bool { return !c.roseAt.IsZero() }

// read takes the kernel's count at a time, and returns how many more events are now known to be lost.
func (c *skipCount) read(count uint64, now time.Time) (lost uint64) {
	const patience = time.Second
	if !c.inDoubt() {
		c.least, c.roseAt = count, now
	}
	c.least = max(min(c.least, count), c.reported)
	if c.least > c.reported && now.Sub(c.roseAt) < patience {
		return 0
	}
	lost, c.reported, c.roseAt = c.least-c.reported, c.least, time.Time{}
	return lost
}

func (s *Session) reportSkippedRuns() {
	now := s.kernel.Skipped()
	s.reportLoss(0, s.preempted.read(now.Preempted, time.Now()), s.hooksInUse().preempted())
	if now.Kprobes > s.skippedKprobes {
		s.reportLoss(0, now.Kprobes-s.skippedKprobes, kprobeSkipped)
		s.skippedKprobes = now.Kprobes
	}
}

func (s *Session) reportLastSkippedRuns() {
	const pause = 5 * time.Millisecond
	s.preempted.roseAt = time.Time{} // earlier readings lack the latest losses
	for s.reportSkippedRuns(); s.preempted.inDoubt(); s.reportSkippedRuns() {
		time.Sleep(pause)
	}
}
