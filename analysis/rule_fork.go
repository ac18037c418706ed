package analysis

import (
	"fmt"

	"qtrace/internal/layout"
	"qtrace/trace"
)

const (
	fixUnprotected = "set RDMAV_FORK_SAFE=1 or call ibv_fork_init before any other verb, start children with posix_spawn, or move to Linux 5.12 or later"
	fixForkStall   = "start children with posix_spawn or vfork, or keep the pinned memory out of the fork with MADV_DONTFORK or MAP_SHARED"

	forkStallBytes = 16 << 20
)

func (a *Analyzer) checkFork(p *process, e *trace.Process) {
	p.forked = true
	bytes, largest, pinned := a.exposedPins(p)
	if pinned && a.counts(p, e.Time) {
		a.protection.Forks++
	}
	f := firing{process: p, head: e.Header, buffer: largest, stack: e.Stack, weight: bytes}
	switch copies := a.session.start.Host.CopyOnFork != trace.No; {
	case !copies && bytes > 0:
		f.rule, f.fix = RuleForkUnprotected, fixUnprotected
		f.message = func() string {
			return fmt.Sprintf("a fork%s shares %s of pinned pages with child %d, most in %s; "+
				"the parent's next write moves it to a copy that the device does not see",
				p.where(e.Stack, e.TID), layout.Bytes(bytes), e.PID, largest.introduce())
		}
	case copies && bytes >= forkStallBytes:
		f.rule, f.fix = RuleForkStall, fixForkStall
		f.message = func() string {
			text := fmt.Sprintf("a fork%s copied %s of pinned pages, most in %s", p.where(e.Stack, e.TID), layout.Bytes(bytes), largest.introduce())
			if e.Duration > 0 {
				text += ", and took " + layout.Duration(e.Duration)
			}
			return text
		}
	default:
		return
	}
	a.fire(&a.findings, f)
}

// exposedPins returns the bytes of the private, pinned pages that a child
// inherits, the buffer with most of them, and whether anything is pinned at all.
func (a *Analyzer) exposedPins(p *process) (bytes uint64, largest *buffer, pinned bool) {
	var most, counted uint64
	for n := range p.buffers.within(trace.Range{End: addressLimit}) {
		if !n.buffer.pinnedNow() {
			continue
		}
		pinned = true
		pages := a.pages(n.Range)
		pages.Start = max(pages.Start, counted)
		counted = max(counted, pages.End)
		own := p.inheritable(pages)
		bytes += own
		if own > most {
			most, largest = own, n.buffer
		}
	}
	return bytes, largest, pinned
}

// inheritable returns how much of r is neither DONTFORK nor in a shared mapping.
func (s *space) inheritable(r trace.Range) uint64 {
	unmarked := func(r trace.Range) uint64 {
		bytes := max(r.Start, r.End) - r.Start
		for span := range s.dontFork.Within(r) {
			bytes -= span.Intersect(r).Bytes()
		}
		return bytes
	}
	bytes := unmarked(r)
	for span := range s.mappings.Within(r) {
		if span.Value.shared {
			bytes -= unmarked(span.Intersect(r))
		}
	}
	return bytes
}
