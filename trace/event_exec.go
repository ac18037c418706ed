package trace

import "qtrace/internal/fields"

// Exec says that a process replaced its program. Its mappings, advice and
// buffers end here, with no event of their own.
type Exec struct {
	Header
	Comm string
}

func (e *Exec) describe(l *fields.List) string {
	l.Text("name", e.Comm)
	return "exec"
}

func (e *Exec) code(c *codec) {
	c.texts(&e.Comm)
	c.endOfFormat1()
}
