package snapshot

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"qtrace/internal/spelling"
	"qtrace/report"
	"qtrace/trace"
)

// Trigger says when a snapshot is taken, apart from a signal. The zero value is never.
type Trigger struct {
	rules    []string
	severity report.Severity // and those above it; 0 for none
	// Delay is the least time in one fault or call, or 0.
	Delay time.Duration
}

// The causes of a snapshot, other than the name of a rule.
const (
	causeDelay  = "delay"
	causeSignal = "signal"
)

// Add takes rules, severities, durations and SIGUSR1, with commas between them.
func (t *Trigger) Add(list string) error {
	var names []string
	for _, rule := range report.Rules() {
		names = append(names, rule.Name)
	}
	for word := range strings.SplitSeq(list, ",") {
		word = strings.TrimSpace(word)
		name := spelling.Fold(word)
		var severity report.Severity
		switch delay, err := time.ParseDuration(spelling.Duration(word)); {
		case word == "":
			return fmt.Errorf("%q has an empty trigger", list)
		case name == "sigusr1" || name == "usr1" || name == causeSignal: // which is always on
		case slices.Contains(names, name):
			t.rules = append(t.rules, name)
		case err == nil && delay <= 0:
			return fmt.Errorf("a delay must be above 0, not %s", word)
		case err == nil:
			if t.Delay == 0 || delay < t.Delay {
				t.Delay = delay
			}
		case strings.Trim(word, "0123456789.") == "":
			return fmt.Errorf("the delay %s needs a unit, as in %[1]sms", word)
		case severity.UnmarshalText([]byte(name)) == nil:
			if t.severity == 0 || severity < t.severity {
				t.severity = severity
			}
		default:
			return fmt.Errorf("%w, or a delay such as 2ms", spelling.Unknown("trigger", word, append(names, "note", "warning", "error", "SIGUSR1")))
		}
	}
	return nil
}

func (t *Trigger) watchesFindings() bool { return len(t.rules) > 0 || t.severity != 0 }

func (t *Trigger) covers(rule string, severity report.Severity) bool {
	return t.severity != 0 && severity >= t.severity || slices.Contains(t.rules, rule)
}

// delayOf returns when the delay that an event tells of began, and how long it has lasted. Most events tell of none.
func delayOf(event trace.Event) (began, lasted time.Duration) {
	switch e := event.(type) {
	case *trace.Fault:
		return e.Time, e.Duration
	case *trace.Operation:
		return e.Time, e.Duration
	case *trace.Wait:
		return e.Time - e.Duration, e.Duration
	case *trace.Control:
		return e.Time - e.Duration, e.Duration
	case *trace.Pin: // for a trace that does not see the call around it
		return e.Time - e.Duration, e.Duration
	case *trace.DeviceFault:
		if !e.Prefetch {
			return e.Time - e.Duration, e.Duration
		}
	}
	return 0, 0
}
