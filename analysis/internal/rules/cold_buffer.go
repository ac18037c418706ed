package rules

import (
	"fmt"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

func init() { register(report.RuleColdBuffer, newColdBuffer) }

func newColdBuffer(l *ledger.Ledger, _ findings.Sink) hooks {
	// Only a report is judged: a process that has ended will fault no more.
	return hooks{judge: func(draft findings.Sink) {
		folded := map[*findings.Entry]*coldBuffers{}
		for _, p := range l.Processes() {
			checkCold(l, draft, p, folded)
		}
		for entry, cold := range folded {
			entry.Fix = offerWarm(l, cold.first.ID, cold.reason, cold.first.Process.Comm, cold.pids...) + entry.Fix
		}
	}}
}

// coldBuffers are those of one finding.
type coldBuffers struct {
	first  *ledger.Buffer
	reason ledger.Reason
	pids   []int
}

func checkCold(l *ledger.Ledger, out findings.Sink, p *ledger.Process, folded map[*findings.Entry]*coldBuffers) {
	for b := range p.LiveBuffers {
		r := b.Residency
		if r == nil || r.Cold == 0 || r.Outdated || !b.ID.Kind.IsQueue() || !b.IsOwnMemory() {
			continue
		}
		// A page that is there and still cold is write-protected.
		expected := trace.CauseFirstTouch
		if r.Resident == r.Pages {
			expected = trace.CauseWriteProtect
		}
		reason := b.ExpectedReason(expected)
		entry := out.Fire(findings.Firing{
			Process: p, Head: trace.Header{Time: l.Now, TID: b.TID}, Buffer: b, Stack: b.Stack,
			Remedy: remedyFor(reason, l.SettingOf(reason, p, b)), Weight: r.Cold,
			Repeats: func(count uint64) string { return "and " + layout.Plural(count-1, "more buffer") + " like it" },
			Message: func() string {
				return fmt.Sprintf("%s of %s %d: %s of %s will fault on first use",
					introduce(b), p.Comm, p.PID, layout.Count(r.Cold), layout.Plural(r.Pages, "page"))
			},
		})
		if entry == nil {
			continue
		}
		if cold := folded[entry]; cold == nil {
			folded[entry] = &coldBuffers{b, reason, []int{p.PID}}
		} else if cold.pids[len(cold.pids)-1] != p.PID {
			cold.pids = append(cold.pids, p.PID)
		}
	}
}
