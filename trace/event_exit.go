package trace

import (
	"syscall"

	"qtrace/internal/fields"
)

// Exit says that the last thread of a process ended. Its buffers end here,
// with no event of their own.
type Exit struct {
	Header
	Status int
	Signal syscall.Signal // what killed it, or 0
	// PeakBytes is the most memory that it had resident since its last exec, or 0 if that is not known.
	PeakBytes uint64
}

func (e *Exit) describe(l *fields.List) string {
	l.Number("status", e.Status)
	l.Signal(e.Signal)
	l.Count("peak_bytes", e.PeakBytes)
	return "exit"
}

func (e *Exit) code(c *codec) {
	integers(c, &e.Status)
	integers(c, &e.Signal)
	c.endOfFormat1()
	integers(c, &e.PeakBytes)
}
