package trace

import "qtrace/internal/fields"

// Exec says that a process replaced its program. Its mappings, advice and
// buffers end here, with no event of their own.
type Exec struct {
	Header
	Comm string
	// Workload may differ from the one before, since a launcher moves a process and then execs. If it is zero, that one holds.
	Workload Workload
}

func (e *Exec) describe(l *fields.List) string {
	l.Text("name", e.Comm)
	e.Workload.describe(l)
	return "exec"
}

func (e *Exec) code(c *codec) {
	c.texts(&e.Comm)
	c.endOfFormat1()
	e.Workload.code(c)
}
