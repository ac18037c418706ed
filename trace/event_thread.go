package trace

import "qtrace/internal/fields"

// Thread gives a thread's name, before the first fault that carries it.
type Thread struct {
	Header
	Comm string
}

func (e *Thread) describe(l *fields.List) string {
	l.Text("name", e.Comm)
	return "thread"
}

func (e *Thread) code(c *codec) {
	c.texts(&e.Comm)
	c.endOfFormat1()
}
