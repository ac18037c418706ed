package trace

import (
	"syscall"
	"time"

	"qtrace/internal/fields"
)

// Pin is one attempt to pin a range for a device. It comes before the [Buffer]
// whose pages it pins.
type Pin struct {
	Header
	Range
	Faults       uint64
	Duration     time.Duration
	Writable     bool
	Errno        syscall.Errno
	MemlockLimit uint64 // bytes, or [Unlimited]; CAP_IPC_LOCK counts as no limit
	PinnedBytes  uint64 // by the process, afterwards
	Stack        *Stack // only where it failed
	// For and Device are those of the [Control] call that it is part of, if that was seen to begin.
	For    Object
	Device string
	// UserNamespace says whether the process is in one, where CAP_IPC_LOCK does not lift the limit.
	UserNamespace Answer
}

func (e *Pin) describe(l *fields.List) string {
	l.Buffer()
	l.Count("faults", e.Faults)
	l.Duration("duration", e.Duration)
	e.Range.describe(l)
	l.Flag("writable", e.Writable)
	l.Errno(e.Errno)
	e.Stack.describe(l)
	return "pin"
}

func (e *Pin) code(c *codec) {
	c.span(&e.Range)
	integers(c, &e.Faults, &e.MemlockLimit, &e.PinnedBytes)
	integers(c, &e.Duration)
	integers(c, &e.Errno)
	c.flags(&e.Writable)
	c.stack(&e.Stack)
	c.endOfFormat1()
	label(c, &e.For)
	c.texts(&e.Device)
	label(c, &e.UserNamespace)
}
