package trace

import (
	"fmt"
	"path"

	"qtrace/internal/fields"
)

// Stack is a call stack. Within a stream equal stacks usually share one Stack,
// so the pointer makes a cheap key.
type Stack struct {
	Frames []Frame // innermost first
	// Site is the index of the application's call site: the first frame
	// outside the C and Go runtimes, libibverbs and the providers. It is the
	// outermost frame if unwinding got no further than those.
	Site int
}

// Frame is one position in the code.
type Frame struct {
	Function string // "" in a stripped file
	File     string // the executable or library; "" if unknown
	Offset   uint64 // in File, or else the address
}

// CallSite names the application's call site, or is "" for a nil stack.
func (s *Stack) CallSite() string {
	if s == nil || s.Site < 0 || s.Site >= len(s.Frames) {
		return ""
	}
	return s.Frames[s.Site].String()
}

// String returns the function's name, or else file+offset.
func (f Frame) String() string {
	switch {
	case f.Function != "":
		return f.Function
	case f.File != "":
		return fmt.Sprintf("%s+%#x", path.Base(f.File), f.Offset)
	}
	return fmt.Sprintf("%#x", f.Offset)
}

func (s *Stack) code(c *codec) {
	integers(c, &s.Site)
	list(c, &s.Frames, func(frame *Frame) {
		c.texts(&frame.Function, &frame.File)
		integers(c, &frame.Offset)
	})
	c.endOfFormat1()
}

func (s *Stack) describe(l *fields.List) {
	l.Text("call_site", s.CallSite())
	l.Stack("stack", (*frameNames)(s))
}

// frameNames is a stack, or nil, as [fields.Frames].
type frameNames Stack

func (s *frameNames) Len() int {
	if s == nil {
		return 0
	}
	return len(s.Frames)
}

func (s *frameNames) Name(i int) string { return s.Frames[i].String() }
