package trace

import (
	"time"

	"qtrace/internal/fields"
)

// Process says that a process is traced from now on. A PID that is used again
// gets another Process. For a new child, TID is the parent's forking thread.
type Process struct {
	Header
	Parent   int
	Comm     string
	Cgroup   string
	Origin   Origin
	Duration time.Duration // of the fork
	Stack    *Stack        // of the fork, in the parent
	// Shares is an earlier process whose address space this one was found in, or 0.
	Shares   int
	Workload Workload
}

func (e *Process) describe(l *fields.List) string {
	l.Text("name", e.Comm)
	l.Text("origin", e.Origin.String())
	l.Number("parent", e.Parent)
	l.Text("cgroup", e.Cgroup)
	l.Duration("duration", e.Duration)
	e.Stack.describe(l)
	l.Number("shares", e.Shares)
	e.Workload.describe(l)
	return "process"
}

func (e *Process) code(c *codec) {
	integers(c, &e.Parent)
	c.texts(&e.Comm, &e.Cgroup)
	decisive(c, &e.Origin, originNames)
	integers(c, &e.Duration)
	c.stack(&e.Stack)
	c.endOfFormat1()
	integers(c, &e.Shares)
	e.Workload.code(c)
}
