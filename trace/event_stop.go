package trace

import "qtrace/internal/fields"

// Stop closes a stream. Its time is when the probes stopped seeing faults.
type Stop struct {
	Header
	// Status is the command's exit status, or 128 plus the signal that killed
	// it. It is -1 where there was no command, or it had not ended.
	Status int
	// TimeUp says that the trace was to cover only so much of its command, which still ran.
	TimeUp bool
}

func (e *Stop) describe(l *fields.List) string {
	l.Number("status", e.Status)
	if e.TimeUp {
		l.Flag("time_up", true)
	}
	return "stop"
}

func (e *Stop) code(c *codec) {
	integers(c, &e.Status)
	c.endOfFormat1()
	c.flags(&e.TimeUp)
}
