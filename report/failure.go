package report

import (
	"fmt"

	"qtrace/internal/layout"
)

// WhyFailed says how the traced program failed to do its work, or returns "".
// No gate passes such a report. It is Failure, or else what the other fields
// show, as in a report that was saved without that one.
func (r *Report) WhyFailed() string {
	if r.Failure != "" {
		return r.Failure
	}
	for _, crash := range r.Crashes {
		if !crash.Handled {
			return fmt.Sprintf("%s %d crashed with %s", crash.Comm, crash.PID, crash.Signal)
		}
	}
	if r.CommandStatus > 0 {
		return fmt.Sprintf("the command ended with status %d", r.CommandStatus)
	}
	return ""
}

func mergeFailures(*sharedRemarks) sectionMerger {
	var first string
	var failed int
	return sectionMerger{
		add: func(r *Report) {
			if why := r.WhyFailed(); why != "" {
				if failed++; failed == 1 {
					first = prefixed(traceName(r), why)
				}
			}
		},
		fill: func(merged *Report) {
			merged.Failure = first + when(failed > 1, "; "+layout.Plural(failed-1, "more trace")+" failed too")
		},
	}
}
