package analysis

import (
	"fmt"

	"qtrace/internal/layout"
	"qtrace/trace"
)

const fixPressure = "register a few large pools in place of many small buffers, unset RDMAV_FORK_SAFE where the kernel " +
	"does not need it, or raise vm.max_map_count"

// underPressure reports whether p is past 80% of the limit on mappings with the
// help of DONTFORK, each range of which cuts a mapping in three.
func (a *Analyzer) underPressure(p *process) bool {
	limit := a.session.start.Host.MaxMapCount
	return limit > 0 && p.mapCount > limit-limit/5 && 2*p.dontFork.Len() >= limit/20
}

// checkPressure fires once for a process, and from then on keeps the figures current.
func (a *Analyzer) checkPressure(p *process, head trace.Header, stack *trace.Stack) {
	if !a.underPressure(p) {
		return
	}
	if p.pressure == nil {
		var b *buffer
		for span := range p.dontFork.All() {
			if b = span.Value.owner; b != nil {
				break
			}
		}
		if stack == nil && b != nil {
			stack = b.stack
		}
		state := &pressure{}
		if where := p.where(stack, head.TID); where != "" {
			state.example = " made" + where
		}
		if b != nil {
			state.example += " for buffers such as " + b.name()
		}
		state.finding = a.fire(&a.findings, firing{
			rule: RuleVMAPressure, process: p, head: head, buffer: b, stack: stack, fix: fixPressure, message: func() string { return "" },
		})
		if state.finding == nil {
			return
		}
		p.pressure = state
	}
	if s := p.pressure; p.mapCount > s.peak {
		s.peak, s.ranges = p.mapCount, p.dontFork.Len()
		a.describePressure(p)
	}
}

func (a *Analyzer) checkMapFailure(p *process, e *trace.MapFailure) {
	p.mapCount = max(p.mapCount, e.MapCount)
	a.checkPressure(p, e.Header, nil)
	if s := p.pressure; s != nil && s.failure == "" && e.MapCount >= a.session.start.Host.MaxMapCount-maxSplits {
		s.failure = e.Call.String() + within(e.Stack)
		a.describePressure(p)
	}
}

// maxSplits is how many mappings a call may need to have in hand; mremap wants most.
const maxSplits = 4

// pressure is the state behind a vma-pressure finding.
type pressure struct {
	finding      *finding
	peak, ranges int
	example      string
	failure      string // the first call that the limit refused
}

func (a *Analyzer) describePressure(p *process) {
	s := p.pressure
	if s.finding.PID != p.pid {
		return
	}
	outcome := "at the limit mmap, malloc and registrations fail"
	if s.failure != "" {
		outcome = s.failure + " has failed for it"
	}
	s.finding.Message = fmt.Sprintf("%s%s took %s %d to %s of %s mappings (vm.max_map_count); %s",
		layout.Plural(s.ranges, "DONTFORK range"), s.example, p.comm, p.pid,
		layout.Count(s.peak), layout.Count(a.session.start.Host.MaxMapCount), outcome)
}
