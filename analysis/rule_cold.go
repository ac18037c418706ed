package analysis

import (
	"fmt"
	"time"

	"qtrace/internal/layout"
	"qtrace/trace"
)

func (a *Analyzer) checkCold(table *findings, p *process, t time.Duration) {
	for b := p.live; b != nil; b = b.next {
		r := b.residency
		if r == nil || r.cold == 0 || r.outdated || !b.id.Kind.IsQueue() || !b.isOwnMemory() {
			continue
		}
		// A page that is there and still cold is write-protected.
		expected := fault{cause: trace.CauseFirstTouch, afterFork: p.forked}
		if r.resident == r.pages {
			expected.cause = trace.CauseWriteProtect
		}
		a.fire(table, firing{
			rule: RuleColdBuffer, process: p, head: trace.Header{Time: t, TID: b.tid}, buffer: b, stack: b.stack,
			fix: remedies[remedyFor(&expected, b)], weight: r.cold,
			message: func() string {
				return fmt.Sprintf("%s of %s %d: %s of %s will fault on first use",
					b.introduce(), p.comm, p.pid, layout.Count(r.cold), layout.Plural(r.pages, "page"))
			},
		})
	}
}
