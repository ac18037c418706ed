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
}

func (e *Exit) describe(l *fields.List) string {
	l.Number("status", e.Status)
	l.Signal(e.Signal)
	return "exit"
}

func (e *Exit) code(c *codec) {
	integers(c, &e.Status)
	integers(c, &e.Signal)
	c.endOfFormat1()
}
