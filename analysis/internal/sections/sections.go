// Package sections observes a trace and fills in the parts of its report, in
// one file for each. The file of the same name in package report has the
// part's types, and merges and narrows it.
package sections

import (
	"qtrace/analysis/internal/ledger"
	"qtrace/report"
)

// A section is what its constructor returns.
type section struct {
	on ledger.Hooks
	// fill changes nothing but r, and leaves no list or map in it nil or shared with the section.
	fill func(r *report.Report)
}

// A section may read what those before it have filled in.
var constructors = []func(*ledger.Ledger) section{
	newSession,
	newWarming,
	newFailure,
	newEvidence,
	newProcesses,
	newBuffers,
	newOwners,
	newStalls,
	newTime,
	newMadvise,
	newForkProtection,
	newCrashes,
	newTimeline,
	newSamples,
}

// Start makes every section listen to l. The function that it returns fills in
// all of a report but its findings, and changes no state.
func Start(l *ledger.Ledger) (fill func(*report.Report)) {
	started := make([]section, len(constructors))
	for i, start := range constructors {
		started[i] = start(l)
		l.Listen(started[i].on)
	}
	return func(r *report.Report) {
		for _, s := range started {
			s.fill(r)
		}
	}
}

// listOf returns a copy that is never nil, so that its JSON is never null.
func listOf[T any](values []T) []T { return append(make([]T, 0, len(values)), values...) }
