// Package fields lists what an event says. The events of package trace fill a
// list, and the formats of package output print it.
package fields

import (
	"syscall"
	"time"
)

// Type says how a field is printed.
type Type uint8

// The types of field.
const (
	Text Type = iota
	Number
	Address
	Duration
	Flag
	Errno
	Signal
	Stack
)

// Frames names the frames of a stack, innermost first.
type Frames interface {
	Len() int
	Name(i int) string
}

// Field is one value of an event. It is in Text for a text, in Frames for a
// stack, and otherwise in Number.
type Field struct {
	Key    string
	Type   Type
	Text   string
	Number int64
	Frames Frames
	// InBufferName marks what a line of text already says in the buffer's name.
	InBufferName bool
}

// About is what the analysis knows of an event, and the event itself does not.
type About struct{ Buffer, Kind, Phase string }

// List is the fields of one event, in the order in which they are printed.
type List struct {
	About  About
	Fields []Field
}

func (l *List) add(key string, typ Type, number int64) {
	l.Fields = append(l.Fields, Field{Key: key, Type: typ, Number: number})
}

// Text adds a string.
func (l *List) Text(key, value string) { l.Fields = append(l.Fields, Field{Key: key, Text: value}) }

// Number adds a signed number.
func (l *List) Number(key string, value int) { l.add(key, Number, int64(value)) }

// Count adds an unsigned number. The largest, which means no limit, becomes -1 as in a report.
func (l *List) Count(key string, value uint64) { l.add(key, Number, int64(value)) }

// Address adds a number that is printed in hexadecimal.
func (l *List) Address(key string, value uint64) { l.add(key, Address, int64(value)) }

// Duration adds a time, whose key in JSON ends in _ns.
func (l *List) Duration(key string, value time.Duration) { l.add(key, Duration, int64(value)) }

// Flag adds a boolean.
func (l *List) Flag(key string, value bool) {
	if value {
		l.add(key, Flag, 1)
	} else {
		l.add(key, Flag, 0)
	}
}

// Errno adds the field "error".
func (l *List) Errno(errno syscall.Errno) { l.add("error", Errno, int64(errno)) }

// Signal adds the field "signal".
func (l *List) Signal(signal syscall.Signal) { l.add("signal", Signal, int64(signal)) }

// Stack adds a stack, which only JSON shows.
func (l *List) Stack(key string, frames Frames) {
	l.Fields = append(l.Fields, Field{Key: key, Type: Stack, Frames: frames})
}

// Buffer adds the name and the kind of the buffer that the event concerns.
func (l *List) Buffer() {
	l.Text("buffer", l.About.Buffer)
	l.Text("kind", l.About.Kind)
	l.InBufferName(2)
}

// Phase adds the phase of that buffer.
func (l *List) Phase() { l.Text("phase", l.About.Phase) }

// InBufferName marks the last n fields as part of the buffer's name.
func (l *List) InBufferName(n int) {
	for i := len(l.Fields) - n; i < len(l.Fields); i++ {
		l.Fields[i].InBufferName = true
	}
}
