package trace

import (
	"time"

	"qtrace/internal/fields"
)

// AdviceTally sums up madvise calls of a process that came too fast to get an [Advise]
// each. All succeeded, were shorter than [LongDelay], and gave up memory away from any
// buffer. Its Time is when the first began, and its TID 0 if several threads made them. Tallies add up.
type AdviceTally struct {
	Header
	Advice       Advice
	Calls, Bytes uint64
	Length       time.Duration // until the last had ended
	Duration     time.Duration // in the calls, of all threads
}

func (e *AdviceTally) describe(l *fields.List) string {
	l.Text("advice", e.Advice.String())
	l.Count("calls", e.Calls)
	l.Count("bytes", e.Bytes)
	l.Duration("duration", e.Duration)
	l.Duration("length", e.Length)
	return "advice-tally"
}

func (e *AdviceTally) code(c *codec) {
	integers(c, &e.Advice)
	integers(c, &e.Calls, &e.Bytes)
	integers(c, &e.Length, &e.Duration)
}
