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

func (s *Session) reportSkippedRuns() {
	const tries, pause = 25, 2 * time.Millisecond
	now, before := s.kernel.Skipped(), s.skippedRuns
	// An event counts as skipped until its thread has reached a spare.
	for try := 0; try < tries && now.Preempted > before.Preempted; try++ {
		time.Sleep(pause)
		now.Preempted = min(now.Preempted, s.kernel.Skipped().Preempted)
	}
	now.Preempted, now.Kprobes = max(now.Preempted, before.Preempted), max(now.Kprobes, before.Kprobes)
	s.skippedRuns = now
	s.reportLoss(0, now.Preempted-before.Preempted, s.hooksInUse().preempted())
	s.reportLoss(0, now.Kprobes-before.Kprobes, kprobeSkipped)
}
