package trace

import (
	"syscall"
	"time"

	"qtrace/internal/fields"
)

// ObjectID identifies an RDMA object within a stream. Ids start at 1 and are never used again.
type ObjectID uint64

// Control is one system call that creates, changes or destroys an RDMA object.
// Its time is when it returned, so the [Pin], [Unpin], [Buffer] and [Release]
// events that it caused come before it.
type Control struct {
	Header
	// Range is the memory of a registration or a DEVX umem, and empty for any other object.
	// Of a call that failed it is what was asked for.
	Range
	Action Action
	Object Object
	ID     ObjectID // 0 if no object was made, or the call names one that is not known
	Number uint32   // of the object, as `rdma res` shows it
	Device string
	Buffer BufferID // the memory of a registration, if it has one
	Access Access   // what a registration asked for
	DMABuf bool     // Range is an offset into a dma-buf, and no address
	Errno  syscall.Errno

	Duration time.Duration
	Faults   uint64 // that the thread took meanwhile, PinFaults included
	// PinTime and PinFaults are the sums of its [Pin] events.
	PinTime   time.Duration
	PinFaults uint64

	// HeldBytes is what the object keeps pinned afterwards, or did until this
	// call destroyed it. Like VmPin it counts whole pages, once for each pin.
	HeldBytes   uint64
	PinnedBytes uint64 // by the process, afterwards

	// Unfinished says that the program never got the result, since the thread or
	// the trace ended first. Killed says that it was the thread: a signal ended its
	// process, or another thread called exit or exec.
	Unfinished, Killed bool
	Stack              *Stack
	Delay              Delay
}

// Succeeded reports whether the kernel did what was asked. A thread that is killed may still get that far.
func (e *Control) Succeeded() bool { return e.Errno == 0 && (!e.Unfinished || e.Killed) }

func (e *Control) describe(l *fields.List) string {
	l.Text("action", e.Action.String())
	l.Text("device", e.Device)
	l.Text("object", e.Object.String())
	l.Number("number", int(e.Number))
	l.Count("object_id", uint64(e.ID))
	e.Range.describe(l)
	l.Text("access", e.Access.String())
	l.Flag("dmabuf", e.DMABuf)
	l.Duration("duration", e.Duration)
	l.Count("faults", e.Faults)
	l.Duration("pin", e.PinTime)
	l.Count("pin_faults", e.PinFaults)
	l.Count("held_bytes", e.HeldBytes)
	l.Count("pinned_bytes", e.PinnedBytes)
	l.Errno(e.Errno)
	l.Flag("unfinished", e.Unfinished)
	l.Flag("killed", e.Killed)
	e.Delay.describe(l)
	l.Text("via", e.Stack.Via())
	e.Stack.describe(l)
	return "control"
}

func (e *Control) code(c *codec) {
	c.span(&e.Range)
	decisive(c, &e.Action, actionNames)
	label(c, &e.Object)
	integers(c, &e.ID)
	integers(c, &e.Number)
	c.texts(&e.Device)
	integers(c, &e.Buffer)
	integers(c, &e.Access)
	integers(c, &e.Errno)
	integers(c, &e.Duration, &e.PinTime)
	integers(c, &e.Faults, &e.PinFaults, &e.HeldBytes, &e.PinnedBytes)
	c.flags(&e.DMABuf, &e.Unfinished, &e.Killed)
	c.stack(&e.Stack)
	e.Delay.code(c)
}
