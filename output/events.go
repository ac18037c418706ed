package output

import (
	"fmt"
	"io"
	"strconv"

	"qtrace/analysis"
	"qtrace/internal/layout"
	"qtrace/trace"
)

// An eventEncoder appends one format's bytes.
type eventEncoder interface {
	event(b []byte, event trace.Event, about analysis.Attribution) []byte
	end(b []byte) []byte
}

// EventWriter writes events as they pass. It buffers them, and is not safe for
// concurrent use. Its first error sticks, and Flush and Close return it.
type EventWriter struct {
	out     io.Writer
	encoder eventEncoder
	pending []byte
	err     error
}

// NewEventWriter returns a writer for JSONL, Perfetto, or Text, which is a line
// for each event. It takes several streams, one after another.
func NewEventWriter(out io.Writer, format Format) *EventWriter {
	if !format.streams() {
		return &EventWriter{err: format.cannotShow("events", Format.streams)}
	}
	return &EventWriter{out: out, encoder: formats[format].events()}
}

// Observe writes an event, unless it is omitted. It fits [analysis.Options.Observer].
func (w *EventWriter) Observe(event trace.Event, about analysis.Attribution) {
	if w.err != nil || about.Omitted {
		return
	}
	if w.pending = w.encoder.event(w.pending, event, about); len(w.pending) >= 32<<10 {
		_ = w.Flush() // the error sticks
	}
}

// Observer returns an [analysis.Options.Observer] that feeds all the writers, or nil for none.
func Observer(writers ...*EventWriter) func(trace.Event, analysis.Attribution) {
	if len(writers) == 0 {
		return nil
	}
	return func(event trace.Event, about analysis.Attribution) {
		for _, w := range writers {
			w.Observe(event, about)
		}
	}
}

// Flush writes out the events so far.
func (w *EventWriter) Flush() error {
	if w.err == nil && len(w.pending) > 0 {
		_, w.err = w.out.Write(w.pending)
		w.pending = w.pending[:0]
	}
	return w.err
}

// Close ends the output. It leaves the underlying writer open.
func (w *EventWriter) Close() error {
	if w.err == nil {
		w.pending = w.encoder.end(w.pending)
	}
	return w.Flush()
}

// textEvents writes a line for each event, without the fields that are zero.
type textEvents struct{ fields eventFields }

func newTextEvents() eventEncoder { return new(textEvents) }

func (t *textEvents) event(b []byte, event trace.Event, about analysis.Attribution) []byte {
	h := event.Head()
	who := ""
	if h.PID != 0 {
		who = layout.Printable(about.Comm) + " " + strconv.Itoa(h.PID) + when(h.TID != 0 && h.TID != h.PID, "/"+strconv.Itoa(h.TID))
	}
	name := t.fields.describe(event, about)
	b = fmt.Appendf(b, "%11.6f %s %-9s", h.Time.Seconds(), layout.Pad(who, 16), name)
	if about.Buffer != nil {
		b = append(b, " "+layout.Printable(about.Buffer.String())+":"...)
	}
	return append(t.fields.appendText(b), '\n')
}

func (*textEvents) end(b []byte) []byte { return b }

// jsonlEvents writes an object for each event, with the same keys for the same type.
type jsonlEvents struct{ fields eventFields }

func newJSONLEvents() eventEncoder { return new(jsonlEvents) }

func (j *jsonlEvents) event(b []byte, event trace.Event, about analysis.Attribution) []byte {
	h := event.Head()
	name := j.fields.describe(event, about)
	b = fmt.Appendf(b, `{"type":"%s","time_ns":%d,"pid":%d,"tid":%d,"comm":`, name, int64(h.Time), h.PID, h.TID)
	b = appendJSONString(b, about.Comm)
	return append(j.fields.appendJSON(b), '}', '\n')
}

func (*jsonlEvents) end(b []byte) []byte { return b }
