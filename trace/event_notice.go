package trace

import "qtrace/internal/fields"

// Notice is something that a reader of the report must know.
type Notice struct {
	Header
	Text       string
	Warning    bool // list it among the warnings
	Incomplete bool // faults or buffers may be missing because of it
}

func (e *Notice) describe(l *fields.List) string {
	l.Text("text", e.Text)
	l.Flag("warning", e.Warning)
	l.Flag("incomplete", e.Incomplete)
	return "notice"
}

func (e *Notice) code(c *codec) {
	c.texts(&e.Text)
	c.flags(&e.Warning, &e.Incomplete)
	c.endOfFormat1()
}
