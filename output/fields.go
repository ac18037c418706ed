package output

import (
	"cmp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/analysis"
	"qtrace/internal/fields"
	"qtrace/internal/layout"
	"qtrace/trace"
)

// eventFields holds what an event says, for the formats that stream events.
type eventFields struct{ list fields.List }

// describe replaces the fields with those of an event, and returns its type's name.
func (f *eventFields) describe(event trace.Event, about analysis.Attribution) string {
	f.list = fields.List{About: fields.About{Phase: about.Phase.String()}, Fields: f.list.Fields[:0]}
	if about.Buffer != nil {
		f.list.About.Buffer, f.list.About.Kind = about.Buffer.String(), about.Buffer.Kind.String()
	}
	return trace.Describe(event, &f.list)
}

func textOf(field fields.Field) string {
	switch {
	case field.Number == 0:
		return field.Text
	case field.Type == fields.Errno:
		return cmp.Or(unix.ErrnoName(syscall.Errno(field.Number)), strconv.FormatInt(field.Number, 10))
	}
	return cmp.Or(unix.SignalName(syscall.Signal(field.Number)), strconv.FormatInt(field.Number, 10))
}

func (f *eventFields) appendText(b []byte) []byte {
	for _, field := range f.list.Fields {
		if field.InBufferName || field.Text == "" && field.Number == 0 {
			continue
		}
		b = append(append(b, ' '), field.Key...)
		switch field.Type {
		case fields.Text, fields.Errno, fields.Signal:
			if text := textOf(field); strings.ContainsAny(text, ` "=`) || layout.Printable(text) != text {
				b = strconv.AppendQuote(append(b, '='), text)
			} else {
				b = append(append(b, '='), text...)
			}
		case fields.Number:
			b = strconv.AppendInt(append(b, '='), field.Number, 10)
		case fields.Address:
			b = strconv.AppendUint(append(b, "=0x"...), uint64(field.Number), 16)
		case fields.Duration:
			b = append(append(b, '='), strings.Replace(layout.Duration(time.Duration(field.Number)), " ", "", 1)...)
		}
	}
	return b
}

// appendJSON puts a comma before each member.
func (f *eventFields) appendJSON(b []byte) []byte {
	for _, field := range f.list.Fields {
		b = append(append(b, `,"`...), field.Key...)
		b = append(append(b, when(field.Type == fields.Duration, "_ns")...), `":`...)
		switch field.Type {
		case fields.Text, fields.Errno, fields.Signal:
			b = appendJSONString(b, textOf(field))
		case fields.Number, fields.Duration:
			b = strconv.AppendInt(b, field.Number, 10)
		case fields.Address:
			b = append(strconv.AppendUint(append(b, `"0x`...), uint64(field.Number), 16), '"')
		case fields.Flag:
			b = strconv.AppendBool(b, field.Number != 0)
		case fields.Stack:
			b = append(b, '[')
			for i := range field.Frames.Len() {
				b = appendJSONString(append(b, when(i > 0, ",")...), field.Frames.Name(i))
			}
			b = append(b, ']')
		}
	}
	return b
}
