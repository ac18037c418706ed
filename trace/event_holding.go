package trace

import "qtrace/internal/fields"

// Holding gives the state of an RDMA object where no [Control] does: the object
// was there before the trace, the start of its call was not seen, or it went
// with its device file or its driver.
//
// A pin that outlives its object, as a page of doorbell records does, passes to
// an object of type [ObjectContext]. There is at most one for each open device.
type Holding struct {
	Header
	Range     // as in [Control]
	Object    Object
	ID        ObjectID
	Number    uint32
	Device    string
	Buffer    BufferID
	HeldBytes uint64
	Found     bool // it was there before the trace
	Gone      bool
	Stack     *Stack
}

func (e *Holding) describe(l *fields.List) string {
	l.Text("device", e.Device)
	l.Text("object", e.Object.String())
	l.Number("number", int(e.Number))
	l.Count("object_id", uint64(e.ID))
	e.Range.describe(l)
	l.Count("held_bytes", e.HeldBytes)
	l.Flag("found", e.Found)
	l.Flag("gone", e.Gone)
	e.Stack.describe(l)
	return "holding"
}

func (e *Holding) code(c *codec) {
	c.span(&e.Range)
	label(c, &e.Object)
	integers(c, &e.ID)
	integers(c, &e.Number)
	c.texts(&e.Device)
	integers(c, &e.Buffer)
	integers(c, &e.HeldBytes)
	c.flags(&e.Found, &e.Gone)
	c.stack(&e.Stack)
}
