package trace

import "qtrace/internal/fields"

// BufferID identifies a buffer within a stream. Ids start at 1 and are never
// used again.
type BufferID uint64

// Buffer names a range and says that it is ready. Its filling, populating,
// advice and pinning all came earlier in the stream.
//
// Buffers may overlap. A program's announcement and the kernel's object can
// both name one ring, and many doorbell records share a page.
type Buffer struct {
	Header
	Range
	ID      BufferID
	Kind    Kind
	Object  Object
	Number  uint32 // of the object, as `rdma res` shows it
	Device  string
	Name    string // what the program announced
	Source  Source
	Backing Backing
	// Replaces is an earlier registration that turned out to be only this
	// ring's memory, as on mthca and irdma. Several rings may replace one.
	// It gets no Release.
	Replaces BufferID
	Found    bool   // it was there before the trace
	DontFork bool   // announced as DONTFORK
	Stack    *Stack // of its creation
	// Checked says that its pinned pages are known, so that a [PinCheck] tells of each that is replaced.
	Checked bool
	// DeviceWatched says that it is on demand, and that each [DeviceFault] and [Invalidation] on it is seen.
	DeviceWatched bool
}

func (e *Buffer) describe(l *fields.List) string {
	l.Buffer()
	l.Count("id", uint64(e.ID))
	l.Text("device", e.Device)
	l.Text("object", e.Object.String())
	l.Number("number", int(e.Number))
	l.Text("name", e.Name)
	l.InBufferName(4)
	e.Range.describe(l)
	l.Text("source", e.Source.String())
	l.Text("backing", e.Backing.String())
	l.Count("replaces", uint64(e.Replaces))
	l.Flag("dontfork", e.DontFork)
	l.Flag("found", e.Found)
	e.Stack.describe(l)
	return "buffer"
}

func (e *Buffer) code(c *codec) {
	c.span(&e.Range)
	integers(c, &e.ID, &e.Replaces)
	label(c, &e.Kind)
	label(c, &e.Object)
	label(c, &e.Source)
	decisive(c, &e.Backing, backingNames)
	integers(c, &e.Number)
	c.texts(&e.Device, &e.Name)
	c.flags(&e.Found, &e.DontFork)
	c.stack(&e.Stack)
	c.endOfFormat1()
	c.flags(&e.Checked)
	c.flags(&e.DeviceWatched)
}
