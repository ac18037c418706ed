package snapshot

import (
	"time"

	"qtrace/report"
	"qtrace/trace"
)

const (
	judgeEvery = 2 * time.Second
	// judgeRest is how many times as long as a report took the next one waits, since events wait meanwhile.
	judgeRest = 100
)

// findingWatch finds what rules see in the present state, such as a leak. That shows only in a report.
type findingWatch struct {
	next  time.Duration
	known map[findingKey]bool // as of the last report
	fired map[string]bool     // the rules that have fired by themselves since
	clock trace.Event         // the latest that was made only to tell the analysis the time
}

type findingKey struct {
	rule     string
	severity report.Severity
	pid      int
	site     string
}

func (w *findingWatch) told(rule string) {
	if w.fired == nil {
		w.fired = map[string]bool{}
	}
	w.fired[rule] = true
}

func (r *Recorder) judge(now time.Duration) {
	w := &r.findings
	// Some rules wait a while before they fire, and an idle process has no event to end that.
	w.clock = &trace.Notice{Header: trace.Header{Time: now}}
	r.analyzer.Add(w.clock)
	if now < w.next {
		return
	}
	began, found := time.Now(), map[findingKey]bool{}
	for _, f := range r.analyzer.Report().Findings {
		key := findingKey{f.Rule, f.Severity, f.PID, f.CallSite}
		// A stale pin is in a report at once, but fires only when it is clear that no new registration follows.
		if f.Rule == report.RuleStalePin || !r.options.Trigger.covers(f.Rule, f.Severity) {
			continue
		}
		if found[key] = true; !w.known[key] && !w.fired[f.Rule] {
			r.fire(f.Rule, now, now)
		}
	}
	w.known, w.fired, w.next = found, nil, now+max(judgeEvery, judgeRest*time.Since(began))
}
