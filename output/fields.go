package output

import (
	"cmp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/analysis"
	"qtrace/internal/layout"
	"qtrace/trace"
)

type fieldType uint8

const (
	textField fieldType = iota
	numberField
	addressField
	durationField
	flagField
	stackField
)

type field struct {
	key    string
	typ    fieldType
	text   string
	number int64
	stack  *trace.Stack
	// inName marks what a line of text already says in the buffer's name.
	inName bool
}

// fields lists what an event says, for the formats that stream events.
type fields []field

func (f *fields) text(key, value string) { *f = append(*f, field{key: key, text: value}) }

func (f *fields) name(key, value string) { *f = append(*f, field{key: key, text: value, inName: true}) }

func (f *fields) number(key string, value int) {
	*f = append(*f, field{key: key, typ: numberField, number: int64(value)})
}

// count turns [trace.Unlimited] into -1, as the report does.
func (f *fields) count(key string, value uint64) { f.number(key, int(value)) }

func (f *fields) address(key string, value uint64) {
	*f = append(*f, field{key: key, typ: addressField, number: int64(value)})
}

func (f *fields) span(r trace.Range) {
	f.address("address", r.Start)
	f.count("bytes", r.Bytes())
}

func (f *fields) duration(d time.Duration) {
	*f = append(*f, field{key: "duration", typ: durationField, number: int64(d)})
}

func (f *fields) flag(key string, value bool) {
	*f = append(*f, field{key: key, typ: flagField})
	if value {
		(*f)[len(*f)-1].number = 1
	}
}

func (f *fields) errno(errno syscall.Errno) {
	f.text("error", when(errno != 0, cmp.Or(unix.ErrnoName(errno), strconv.Itoa(int(errno)))))
}

func (f *fields) signal(signal syscall.Signal) {
	f.text("signal", when(signal != 0, cmp.Or(unix.SignalName(signal), strconv.Itoa(int(signal)))))
}

func (f *fields) stack(stack *trace.Stack) {
	f.text("call_site", stack.CallSite())
	*f = append(*f, field{key: "stack", typ: stackField, stack: stack})
}

func (f *fields) buffer(id *analysis.Identity) {
	var name, kind string
	if id != nil {
		name, kind = id.String(), id.Kind.String()
	}
	f.name("buffer", name)
	f.name("kind", kind)
}

func (f fields) appendText(b []byte) []byte {
	for _, field := range f {
		if field.inName || field.text == "" && field.number == 0 {
			continue
		}
		b = append(append(b, ' '), field.key...)
		switch field.typ {
		case textField:
			if strings.ContainsAny(field.text, ` "=`) || layout.Printable(field.text) != field.text {
				b = strconv.AppendQuote(append(b, '='), field.text)
			} else {
				b = append(append(b, '='), field.text...)
			}
		case numberField:
			b = strconv.AppendInt(append(b, '='), field.number, 10)
		case addressField:
			b = strconv.AppendUint(append(b, "=0x"...), uint64(field.number), 16)
		case durationField:
			b = append(append(b, '='), strings.Replace(layout.Duration(time.Duration(field.number)), " ", "", 1)...)
		}
	}
	return b
}

// appendJSON puts a comma before each member.
func (f fields) appendJSON(b []byte) []byte {
	for _, field := range f {
		b = append(append(b, `,"`...), field.key...)
		b = append(append(b, when(field.typ == durationField, "_ns")...), `":`...)
		switch field.typ {
		case textField:
			b = appendJSONString(b, field.text)
		case numberField, durationField:
			b = strconv.AppendInt(b, field.number, 10)
		case addressField:
			b = append(strconv.AppendUint(append(b, `"0x`...), uint64(field.number), 16), '"')
		case flagField:
			b = strconv.AppendBool(b, field.number != 0)
		case stackField:
			b = append(b, '[')
			if field.stack != nil {
				for i, frame := range field.stack.Frames {
					b = appendJSONString(append(b, when(i > 0, ",")...), frame.String())
				}
			}
			b = append(b, ']')
		}
	}
	return b
}
