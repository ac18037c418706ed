package account

import (
	"slices"
	"time"

	"qtrace/internal/limits"
	"qtrace/report"
)

// maxRanked leaves room for the entries that a call around them will take out again.
const maxRanked = limits.Delays + maxPending

// ranking keeps the longest spans, longest first.
type ranking struct {
	entries []entry
	floor   time.Duration // what a span must exceed to get in
}

type entry struct {
	span
	owner  *thread
	within time.Duration
	serial uint64 // a buffer that is named later may claim a fault
	buffer string
	detail
}

func (r *ranking) add(e entry) {
	at := len(r.entries)
	for at > 0 && r.entries[at-1].within < e.within {
		at--
	}
	if r.entries = slices.Insert(r.entries, at, e); len(r.entries) >= maxRanked {
		r.entries = r.entries[:maxRanked]
		r.floor = r.entries[maxRanked-1].within
	}
}

func (r *ranking) remove(gone func(*entry) bool) {
	if r.entries = slices.DeleteFunc(r.entries, func(e entry) bool { return gone(&e) }); len(r.entries) < maxRanked {
		r.floor = 0
	}
}

func (e *entry) describe(start time.Time, thread report.Thread) report.Delay {
	d := report.Delay{
		Time: start.Add(e.begin), Duration: e.length(), Within: e.within, What: e.what, Thread: thread,
		CallSite: e.stack.CallSite(), CallSiteLine: e.stack.CallSiteLine(), Buffer: e.buffer,
		Mapping: e.mapping, Verb: e.verb, Cause: e.cause, Unfinished: e.unfinished, Why: e.why,
	}
	if e.blocker != nil {
		d.Blocker = new(e.blocker.Blocker)
	}
	return d
}
