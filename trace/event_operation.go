package trace

import (
	"syscall"
	"time"

	"qtrace/internal/fields"
)

// Operation is the time that a thread spent in one memory call, fork or scan of
// the NUMA balancer. As with a [Fault], its Time is when that began, and it comes
// when that has ended. It follows the events that say what the call did.
type Operation struct {
	Header
	Range    // empty if it concerns no one range
	Activity Activity
	Duration time.Duration
	Errno    syscall.Errno
	Stack    *Stack // nil for most that are shorter than [LongDelay] and kept no thread waiting
	Delay    Delay
}

func (e *Operation) describe(l *fields.List) string {
	l.Text("what", e.Activity.String())
	l.Duration("duration", e.Duration)
	e.Range.describe(l)
	l.Errno(e.Errno)
	e.Delay.describe(l)
	e.Stack.describe(l)
	return "operation"
}

func (e *Operation) code(c *codec) {
	c.span(&e.Range)
	label(c, &e.Activity)
	integers(c, &e.Duration)
	integers(c, &e.Errno)
	c.stack(&e.Stack)
	e.Delay.code(c)
}
