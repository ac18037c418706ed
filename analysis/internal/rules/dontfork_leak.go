package rules

import (
	"fmt"
	"time"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/internal/spans"
	"qtrace/report"
	"qtrace/trace"
)

// leakGrace is how long a live process may take from a release to its DOFORK.
const leakGrace = 100 * time.Millisecond

func init() { register(report.RuleDontForkLeak, newDontForkLeak) }

type leakRule struct {
	l      *ledger.Ledger
	doubts doubts
}

func newDontForkLeak(l *ledger.Ledger, out findings.Sink) hooks {
	r := &leakRule{l: l, doubts: doubts{l: l}}
	return hooks{
		on: ledger.Hooks{
			Event:       r.observe,
			SpaceEnding: func(p *ledger.Process, t time.Duration) { r.check(out, p, t, true) },
		},
		judge: func(draft findings.Sink) {
			for _, p := range l.Processes() {
				r.check(draft, p, l.Now, false)
			}
		},
	}
}

func (r *leakRule) observe(event trace.Event, _ *ledger.Buffer) {
	if p := r.doubts.observe(event); p != nil && p.Shown && len(unheldHeap(p)) > 0 {
		r.l.Warn(fmt.Sprintf("%s cannot judge the DONTFORK memory in the heap of %s %d, since some of its buffers may not have been found",
			report.RuleDontForkLeak, p.Comm, p.PID))
	}
}

func (r *leakRule) check(out findings.Sink, p *ledger.Process, t time.Duration, ending bool) {
	var orphans []*ledger.Orphan
	leaked := map[*ledger.Orphan]trace.Range{} // from its first leaked page, and as long as all of them
	for span := range p.Orphans.All() {
		o := span.Value
		if bytes := leakedBytes(r.l, p, span); bytes > 0 && (ending || t-o.Time >= leakGrace) {
			sum, ok := leaked[o]
			if !ok {
				orphans, sum = append(orphans, o), trace.Range{Start: span.Start, End: span.Start}
			}
			sum.End += bytes
			leaked[o] = sum
		}
	}
	for _, o := range orphans {
		stack := o.Stack
		switch {
		case stack != nil:
		case o.Buffer != nil:
			stack = o.Buffer.Stack
		case !o.Undone.Empty():
			stack = o.Mark.Stack
		}
		out.Fire(findings.Firing{
			Process: p, Head: trace.Header{Time: t, TID: o.TID}, Buffer: o.Buffer, Stack: stack,
			Remedy: fixForLeak(o.Mark), Weight: leaked[o].Bytes(),
			Message: func() string {
				return fmt.Sprintf("%s stayed DONTFORK after %s; a child that touches whatever is put there next dies%s",
					extent(leaked[o]), whyOrphaned(p, o), r.caveat(p, o.Time))
			},
		})
	}
	r.checkFound(out, p, t)
}

func whyOrphaned(p *ledger.Process, o *ledger.Orphan) string {
	place := where(p, o.Stack, o.TID)
	switch {
	case o.Buffer != nil:
		return introduce(o.Buffer) + " was released" + place
	case o.Undone.Empty():
		return "a registration failed" + place
	}
	text := fmt.Sprintf("a DOFORK of %s%s fell short of the DONTFORK of %s%s",
		layout.Bytes(o.Undone.Bytes()), place, layout.Bytes(o.Mark.Call.Bytes()), within(o.Mark.Stack))
	if reach := o.Mark.Reach(); reach != o.Mark.Call {
		text += ", which mremap had grown to " + layout.Bytes(reach.Bytes())
	}
	return text
}

// caveat words the doubt on a leak that has been there since time t.
func (r *leakRule) caveat(p *ledger.Process, t time.Duration) string {
	if r.doubts.lostCallsSince(p, t) {
		return "; calls have been lost since, and one of them may have undone the advice"
	}
	return ""
}

// leakedBytes returns how much of an orphan no live buffer needs.
func leakedBytes(l *ledger.Ledger, p *ledger.Process, span spans.Span[*ledger.Orphan]) (bytes uint64) {
	for marked := range p.DontFork.Within(span.Range) {
		// Advice on a pool is in use for as long as any buffer in the pool is.
		o, call := span.Value, marked.Value.Call
		if o.Undone.Empty() && !ledger.Covers(o.Pages, call) && p.Buffers.First(call) != nil ||
			!o.Undone.Empty() && p.Buffers.First(o.Pages) != nil {
			continue
		}
		rest := marked.Intersect(span.Range)
		for n := range p.Buffers.Within(rest) {
			needed := l.Pages(n.Range)
			bytes += max(needed.Start, rest.Start) - rest.Start
			if rest.Start = max(rest.Start, needed.End); rest.Empty() {
				break
			}
		}
		bytes += max(rest.Start, rest.End) - rest.Start
	}
	return bytes
}

// checkFound judges advice from before the trace.
func (r *leakRule) checkFound(out findings.Sink, p *ledger.Process, t time.Duration) {
	known := ledger.Find[doubt](&p.State)
	if known == nil || known.buffersUnknown {
		return
	}
	for _, leaked := range unheldHeap(p) {
		out.Fire(findings.Firing{
			Process: p, Head: trace.Header{Time: t}, Remedy: fixLeak, Weight: leaked.Bytes(),
			Message: func() string {
				return fmt.Sprintf("%s in the heap of %s %d has been DONTFORK since before the trace and holds no buffer; "+
					"a child that touches it dies%s", extent(leaked), p.Comm, p.PID, r.caveat(p, known.foundAt))
			},
		})
	}
}

// unheldHeap returns the ranges that were found DONTFORK and have held no buffer. Only on the
// heap is that sure to be a mistake: libraries keep whole mappings from children on purpose.
func unheldHeap(p *ledger.Process) (ranges []trace.Range) {
	if !p.HadBuffers && !p.ForkSafe {
		return nil
	}
	for span := range p.DontFork.All() {
		if span.Value.Origin != ledger.MarkFound || span.Value.Owner != nil {
			continue
		}
		if m, _ := p.Mappings.At(span.Start); m.Value.Name == ledger.HeapName {
			ranges = append(ranges, span.Range)
		}
	}
	return ranges
}
