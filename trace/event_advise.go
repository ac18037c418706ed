package trace

import (
	"syscall"
	"time"

	"qtrace/internal/fields"
)

// Advise is one madvise call, or one range of a process_madvise call.
type Advise struct {
	Header
	Range
	Advice   Advice
	Call     Call
	Target   int // the process whose memory it is: PID, except with process_madvise
	Errno    syscall.Errno
	Duration time.Duration
	MapCount int // of the caller, afterwards
	Stack    *Stack
}

func (e *Advise) describe(l *fields.List) string {
	l.Buffer()
	l.Text("advice", e.Advice.String())
	e.Range.describe(l)
	l.Errno(e.Errno)
	l.Duration("duration", e.Duration)
	l.Text("call", e.Call.String())
	l.Number("target", e.Target)
	e.Stack.describe(l)
	return "madvise"
}

func (e *Advise) code(c *codec) {
	c.span(&e.Range)
	integers(c, &e.Advice)
	label(c, &e.Call)
	delta(c, &e.Target, e.PID)
	integers(c, &e.Errno)
	integers(c, &e.Duration)
	integers(c, &e.MapCount)
	c.stack(&e.Stack)
	c.endOfFormat1()
}
