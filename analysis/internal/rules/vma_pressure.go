package rules

import (
	"fmt"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

const poolsOrLimit = "register a few large pools in place of many small buffers, or raise vm.max_map_count"

var (
	fixPools         = findings.NewRemedy("register-pools", poolsOrLimit)
	fixUnsetForkSafe = findings.NewRemedy("unset-fork-safe", "unset RDMAV_FORK_SAFE and IBV_FORK_SAFE, which this kernel does not need; or "+poolsOrLimit)
	fixNewerVerbs    = findings.NewRemedy("upgrade-rdma-core", "move to rdma-core 51 or later, whose ibv_fork_init does nothing on this kernel; or "+poolsOrLimit)
	fixNewerForNCCL  = fixNewerVerbs.Worded("NCCL calls ibv_fork_init whatever RDMAV_FORK_SAFE says: " + fixNewerVerbs.Text())
)

// fixForPressure says how p can do with fewer DONTFORK ranges, of which one was made with this stack.
func fixForPressure(l *ledger.Ledger, p *ledger.Process, stack *trace.Stack) findings.Remedy {
	switch ownAdvice := stack != nil && !ledger.CalledByVerbs(stack); {
	case l.Session.Start.Host.CopyOnFork != trace.Yes || !canProtect(l, p) || ownAdvice:
		return fixPools
	case p.Software().NCCL:
		return fixNewerForNCCL
	case p.ForkSafe:
		return fixUnsetForkSafe
	}
	return fixNewerVerbs
}

// pressure is in the state of an address space for which the rule has fired.
type pressure struct {
	finding      *findings.Entry
	peak, ranges int
	example      string
	failure      string // the first call that the limit refused
}

func init() { register(report.RuleVMAPressure, newVMAPressure) }

func newVMAPressure(l *ledger.Ledger, out findings.Sink) hooks {
	return hooks{on: ledger.Hooks{Event: func(event trace.Event, _ *ledger.Buffer) {
		switch e := event.(type) {
		case *trace.Advise:
			if e.Advice == trace.AdviceDontFork && l.Advised(e) != nil {
				checkPressure(l, out, l.Advised(e), e.Header, e.Stack)
			}
		case *trace.Map:
			// A mapping that the trace found is judged with the Usage that follows, when all are known.
			if e.MapCount > 0 && !e.Found {
				checkPressure(l, out, l.Process(e.PID), e.Header, nil)
			}
		case *trace.Usage:
			checkPressure(l, out, l.Process(e.PID), e.Header, nil)
		case *trace.MapFailure:
			checkMapFailure(l, out, l.Process(e.PID), e)
		}
	}}}
}

// underPressure reports whether p is past 80% of the limit on mappings with the
// help of DONTFORK, each range of which cuts a mapping in three.
func underPressure(l *ledger.Ledger, p *ledger.Process) bool {
	limit := l.Session.Start.Host.MaxMapCount
	return limit > 0 && p.MapCount > limit-limit/5 && 2*p.DontFork.Len() >= limit/20
}

// checkPressure fires once for a process, and from then on keeps the figures current.
func checkPressure(l *ledger.Ledger, out findings.Sink, p *ledger.Process, head trace.Header, stack *trace.Stack) {
	if !underPressure(l, p) {
		return
	}
	if ledger.Find[pressure](&p.State) == nil {
		var b *ledger.Buffer
		var advised *trace.Stack
		for span := range p.DontFork.All() {
			if span.Value.Origin == ledger.MarkDriver {
				continue
			}
			advised = span.Value.Stack
			if b = span.Value.Owner; b != nil {
				break
			}
		}
		if stack == nil && b != nil {
			stack = b.Stack
		}
		state := &pressure{}
		if place := where(p, stack, head.TID); place != "" {
			state.example = " made" + place
		}
		if b != nil {
			state.example += " for buffers such as " + b.Name()
		}
		state.finding = out.Fire(findings.Firing{
			Process: p, Head: head, Buffer: b, Stack: stack, Remedy: fixForPressure(l, p, advised), Message: func() string { return "" },
		})
		if state.finding == nil {
			return
		}
		*ledger.Ensure[pressure](&p.State) = *state
	}
	if s := ledger.Find[pressure](&p.State); p.MapCount > s.peak {
		s.peak, s.ranges = p.MapCount, p.DontFork.Len()
		describePressure(l, p, s)
	}
}

func checkMapFailure(l *ledger.Ledger, out findings.Sink, p *ledger.Process, e *trace.MapFailure) {
	checkPressure(l, out, p, e.Header, nil)
	if s := ledger.Find[pressure](&p.State); s != nil && s.failure == "" && e.MapCount >= l.Session.Start.Host.MaxMapCount-maxSplits {
		s.failure = e.Call.String() + within(e.Stack)
		describePressure(l, p, s)
	}
}

// maxSplits is how many mappings a call may need to be free; mremap needs most.
const maxSplits = 4

func describePressure(l *ledger.Ledger, p *ledger.Process, s *pressure) {
	if s.finding.PID != p.PID {
		return
	}
	outcome := "at the limit mmap, malloc and registrations fail"
	if s.failure != "" {
		outcome = s.failure + " has failed for it"
	}
	s.finding.Message = fmt.Sprintf("%s%s took %s %d to %s of %s mappings (vm.max_map_count); %s",
		layout.Plural(s.ranges, "DONTFORK range"), s.example, p.Comm, p.PID,
		layout.Count(s.peak), layout.Count(l.Session.Start.Host.MaxMapCount), outcome)
}
