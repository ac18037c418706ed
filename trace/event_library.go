package trace

import "qtrace/internal/fields"

// Library says that a process uses libibverbs or an RDMA provider.
type Library struct {
	Header
	Path     string
	BuildID  string
	Provider bool // false for libibverbs itself
}

func (e *Library) describe(l *fields.List) string {
	l.Text("path", e.Path)
	l.Text("build_id", e.BuildID)
	l.Flag("provider", e.Provider)
	return "library"
}

func (e *Library) code(c *codec) {
	c.texts(&e.Path, &e.BuildID)
	c.flags(&e.Provider)
	c.endOfFormat1()
}
