package trace

import (
	"time"

	"qtrace/internal/fields"
)

// Snapshot follows the [Start] of a recording that has only a part of its trace.
// Of the time before From it has just the events that give the state at From: the
// processes that lived, and their mappings and buffers. A report covers From to To.
type Snapshot struct {
	Header
	Cause    string // the name of the rule that fired, "delay" or "signal"
	At       time.Duration
	From, To time.Duration // a To of 0 is the end of the trace
}

func (e *Snapshot) describe(l *fields.List) string {
	l.Text("trigger", e.Cause)
	l.Duration("at", e.At)
	l.Duration("from", e.From)
	l.Duration("to", e.To)
	return "snapshot"
}

func (e *Snapshot) code(c *codec) {
	c.texts(&e.Cause)
	integers(c, &e.At, &e.From, &e.To)
}
