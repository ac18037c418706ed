package trace

import "qtrace/internal/fields"

// Loss counts what happened and is not in the stream. Losses add up, and any
// makes the trace incomplete.
type Loss struct {
	Header
	Faults uint64
	Others uint64 // calls, RDMA objects and forks, execs and exits
	Reason string // the same words for the same cause
}

func (e *Loss) describe(l *fields.List) string {
	l.Count("faults", e.Faults)
	l.Count("others", e.Others)
	l.Text("reason", e.Reason)
	return "loss"
}

func (e *Loss) code(c *codec) {
	integers(c, &e.Faults, &e.Others)
	c.texts(&e.Reason)
	c.endOfFormat1()
}
