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

func newDontForkLeak(l *ledger.Ledger, out findings.Sink) hooks {
	return hooks{
		on: ledger.Hooks{SpaceEnding: func(p *ledger.Process, t time.Duration) { checkLeaks(l, out, p, t, true) }},
		judge: func(draft findings.Sink) {
			for _, p := range l.Processes() {
				checkLeaks(l, draft, p, l.Now, false)
			}
		},
	}
}

func checkLeaks(l *ledger.Ledger, out findings.Sink, p *ledger.Process, t time.Duration, ending bool) {
	var orphans []*ledger.Orphan
	leaked := map[*ledger.Orphan]uint64{}
	for span := range p.Orphans.All() {
		o := span.Value
		if bytes := leakedBytes(l, p, span); bytes > 0 && (ending || t-o.Time >= leakGrace) {
			if leaked[o] == 0 {
				orphans = append(orphans, o)
			}
			leaked[o] += bytes
		}
	}
	for _, o := range orphans {
		stack := o.Stack
		if stack == nil && o.Buffer != nil {
			stack = o.Buffer.Stack
		}
		out.Fire(findings.Firing{
			Process: p, Head: trace.Header{Time: t, TID: o.TID}, Buffer: o.Buffer, Stack: stack,
			Remedy: fixForLeak(o.Mark), Weight: leaked[o],
			Message: func() string {
				what := "a registration failed"
				if o.Buffer != nil {
					what = introduce(o.Buffer) + " was released"
				}
				return fmt.Sprintf("%s at %v stayed DONTFORK after %s%s; a child that touches whatever is put there next dies",
					layout.Bytes(leaked[o]), report.Address(o.Pages.Start), what, where(p, o.Stack, o.TID))
			},
		})
	}
	checkFoundLeaks(l, out, p, t)
}

// leakedBytes returns how much of an orphan no live buffer needs.
func leakedBytes(l *ledger.Ledger, p *ledger.Process, span spans.Span[*ledger.Orphan]) (bytes uint64) {
	for marked := range p.DontFork.Within(span.Range) {
		// Advice on a pool is in use for as long as any buffer in the pool is.
		if call := marked.Value.Call; !ledger.Covers(span.Value.Pages, call) && p.Buffers.First(call) != nil {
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

// checkFoundLeaks judges advice from before the trace. Only on the heap is it
// sure to be a mistake: libraries keep whole mappings from children on purpose.
func checkFoundLeaks(l *ledger.Ledger, out findings.Sink, p *ledger.Process, t time.Duration) {
	if !p.HadBuffers && !p.ForkSafe || len(l.Session.Incomplete) > 0 {
		return
	}
	for span := range p.DontFork.All() {
		if span.Value.Origin != ledger.MarkFound || span.Value.Owner != nil {
			continue
		}
		if m, _ := p.Mappings.At(span.Start); m.Value.Name == ledger.HeapName {
			out.Fire(findings.Firing{
				Process: p, Head: trace.Header{Time: t}, Remedy: fixLeak, Weight: span.Bytes(),
				Message: func() string {
					return fmt.Sprintf("%s in the heap of %s %d has been DONTFORK since before the trace and holds no buffer; "+
						"a child that touches it dies", extent(span.Range), p.Comm, p.PID)
				},
			})
		}
	}
}
