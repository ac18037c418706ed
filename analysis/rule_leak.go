package analysis

import (
	"fmt"
	"time"

	"qtrace/internal/layout"
	"qtrace/internal/spans"
	"qtrace/trace"
)

const (
	fixLeak = "undo the advice with MADV_DOFORK (or ibv_dofork_range) on every path that gives the memory up, error paths too, or unmap it"

	// leakGrace is how long a live process may take from a release to its DOFORK.
	leakGrace = 100 * time.Millisecond
)

// An orphan is DONTFORK memory whose buffer has gone, or never came to be.
type orphan struct {
	trace.Header
	pages  trace.Range
	buffer *buffer // nil after a failed pin
	stack  *trace.Stack
}

func (a *Analyzer) orphan(b *buffer, e *trace.Release) {
	// A provider keeps an emptied doorbell page for the next record.
	if kind := b.id.Kind; b.wasDontFork && b.isOwnMemory() && kind != trace.KindDoorbell && kind != trace.KindWRID {
		b.process.addOrphan(&orphan{e.Header, a.pages(b.Range), b, e.Stack})
	}
}

func (a *Analyzer) orphanFailedPin(p *process, e *trace.Pin) {
	p.addOrphan(&orphan{e.Header, a.pages(e.Range), nil, e.Stack})
}

func (s *space) addOrphan(o *orphan) {
	for span := range s.dontFork.Within(o.pages) {
		if span.Value.origin != markDriver {
			s.orphans.Set(span.Intersect(o.pages), o)
		}
	}
}

// orphanOf reports whether b has left some of r behind.
func (s *space) orphanOf(b *buffer, r trace.Range) bool {
	for span := range s.orphans.Within(r) {
		if span.Value.buffer == b {
			return true
		}
	}
	return false
}

func (a *Analyzer) checkLeaks(table *findings, p *process, t time.Duration, ending bool) {
	var orphans []*orphan
	leaked := map[*orphan]uint64{}
	for span := range p.orphans.All() {
		o := span.Value
		if bytes := a.leakedBytes(p, span); bytes > 0 && (ending || t-o.Time >= leakGrace) {
			if leaked[o] == 0 {
				orphans = append(orphans, o)
			}
			leaked[o] += bytes
		}
	}
	for _, o := range orphans {
		stack := o.stack
		if stack == nil && o.buffer != nil {
			stack = o.buffer.stack
		}
		a.fire(table, firing{
			rule: RuleDontForkLeak, process: p, head: trace.Header{Time: t, TID: o.TID}, buffer: o.buffer, stack: stack,
			fix: fixLeak, weight: leaked[o],
			message: func() string {
				what := "a registration failed"
				if o.buffer != nil {
					what = o.buffer.introduce() + " was released"
				}
				return fmt.Sprintf("%s at %v stayed DONTFORK after %s%s; a child that touches whatever is put there next dies",
					layout.Bytes(leaked[o]), Address(o.pages.Start), what, p.where(o.stack, o.TID))
			},
		})
	}
	a.checkFoundLeaks(table, p, t)
}

// leakedBytes returns how much of an orphan no live buffer needs.
func (a *Analyzer) leakedBytes(p *process, span spans.Span[*orphan]) (bytes uint64) {
	for marked := range p.dontFork.Within(span.Range) {
		// Advice on a pool is in use for as long as any buffer in the pool is.
		if call := marked.Value.call; !covers(span.Value.pages, call) && p.buffers.first(call) != nil {
			continue
		}
		rest := marked.Intersect(span.Range)
		for n := range p.buffers.within(rest) {
			needed := a.pages(n.Range)
			bytes += max(needed.Start, rest.Start) - rest.Start
			if rest.Start = max(rest.Start, needed.End); rest.Empty() {
				break
			}
		}
		bytes += max(rest.Start, rest.End) - rest.Start
	}
	return bytes
}

// checkFoundLeaks judges advice from before the trace. Only on the heap is it
// sure to be a mistake: libraries keep whole mappings from children on purpose.
func (a *Analyzer) checkFoundLeaks(table *findings, p *process, t time.Duration) {
	if !p.hadBuffers && !p.forkSafe || len(a.session.incomplete) > 0 {
		return
	}
	for span := range p.dontFork.All() {
		if span.Value.origin != markFound || span.Value.owner != nil {
			continue
		}
		if m, _ := p.mappings.At(span.Start); m.Value.name == heapName {
			a.fire(table, firing{
				rule: RuleDontForkLeak, process: p, head: trace.Header{Time: t}, fix: fixLeak, weight: span.Bytes(),
				message: func() string {
					return fmt.Sprintf("%s in the heap of %s %d has been DONTFORK since before the trace and holds no buffer; "+
						"a child that touches it dies", extent(span.Range), p.comm, p.pid)
				},
			})
		}
	}
}
