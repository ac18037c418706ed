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
	// outside the C and Go runtimes, libibverbs, the providers and the libraries
	// that [Stack.Via] names. If unwinding got no further than those, it is the
	// outermost frame of such a library, or else the outermost of all.
	Site int
	// Cut says that the walk ended before the thread's entry, so outer frames are missing.
	Cut bool
}

// Frame is one position in the code.
type Frame struct {
	Function string // "" in a stripped file
	File     string // the executable or library; "" if unknown
	Offset   uint64 // in File, or else the address
	// Source and Line are the place in Function's source code, if File has DWARF. For
	// inlined code they give the line of Function at which it was inlined.
	Source string
	Line   int
	// BuildID is that of File, in hexadecimal, and Address is Offset as a link-time
	// address, or 0. With them a debug file can name the frame later.
	BuildID string
	Address uint64
}

// CallSite names the application's call site, or is "" for a nil stack.
func (s *Stack) CallSite() string {
	if !s.hasSite() {
		return ""
	}
	return s.Frames[s.Site].String()
}

// CallSiteLine returns the [Frame.SourceLine] of the call site, or "" for a nil stack.
func (s *Stack) CallSiteLine() string {
	if !s.hasSite() {
		return ""
	}
	return s.Frames[s.Site].SourceLine()
}

func (s *Stack) hasSite() bool { return s != nil && s.Site >= 0 && s.Site < len(s.Frames) }

// SourceLine returns the source file's name and the line, such as "send.c:42", or "" if they are not known.
func (f Frame) SourceLine() string {
	if f.Source == "" || f.Line <= 0 {
		return ""
	}
	return fmt.Sprintf("%s:%d", path.Base(f.Source), f.Line)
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
	c.flags(&s.Cut)
	for i := range s.Frames {
		frame := &s.Frames[i]
		c.texts(&frame.BuildID, &frame.Source)
		integers(c, &frame.Line)
		integers(c, &frame.Address)
	}
}

func (s *Stack) describe(l *fields.List) {
	l.Text("call_site", s.CallSite())
	if line := s.CallSiteLine(); line != "" {
		l.Text("call_site_line", line)
	}
	l.Stack("stack", (*frameNames)(s))
	if s != nil && s.Cut {
		l.Flag("stack_cut", true)
	}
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
