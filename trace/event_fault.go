package trace

import (
	"time"

	"qtrace/internal/fields"
)

// Fault is one page fault on the CPU, as perf's page-faults event counts them.
// One that signals interrupt is tried again and so comes several times. The last then has the time of all.
type Fault struct {
	Header
	Address  uint64
	Duration time.Duration // 0 without latency, or if the fault failed at once
	Cause    Cause
	Verb     Verb   // the data-path verb that it happened in, if any
	Control  bool   // it happened in a call that creates, modifies or destroys an RDMA object
	Code     bool   // it paged in an executable mapping
	Mapping  string // a path, "[heap]", "[stack]", "[anon]", or "" if unknown
	Stack    *Stack // nil if the rate budget was exceeded
	// Unfinished says that it was not seen to end, so that Duration is a lower bound.
	Unfinished bool
	Delay      Delay
}

func (e *Fault) describe(l *fields.List) string {
	l.Buffer()
	l.Phase()
	l.Text("cause", e.Cause.String())
	l.Text("verb", e.Verb.String())
	l.Duration("duration", e.Duration)
	l.Address("address", e.Address)
	l.Text("mapping", e.Mapping)
	l.Flag("code", e.Code)
	e.Stack.describe(l)
	l.Flag("unfinished", e.Unfinished)
	e.Delay.describe(l)
	return "fault"
}

// code stores the fields that came after format 1. They take no room in a fault
// where all are stored as 0, so none may be a difference from another value.
func (e *Fault) code(c *codec) {
	c.flags(&e.Unfinished)
	e.Delay.code(c)
}

// Faults are most of a recording, so they have no length, and most of their
// fields are stored only when they differ from those of the previous fault.
// The tag is faultTag plus a bit for each group of fields that follows.
const (
	newThread = 1 << iota
	newClass
	newMapping
	newStack
	hasLaterFields

	faultTag  = 1 << 6
	faultBits = 1<<5 - 1
)

func (c *codec) encodeFault(f *Fault) {
	last, tag := &c.lastFault, uint64(faultTag)
	if f.PID != last.PID || f.TID != last.TID {
		tag |= newThread
	}
	if f.Cause != last.Cause || f.Verb != last.Verb || f.Control != last.Control || f.Code != last.Code {
		tag |= newClass
	}
	if f.Mapping != last.Mapping {
		tag |= newMapping
	}
	if f.Stack != last.Stack {
		tag |= newStack
	}
	tagAt := len(c.data)
	c.faultGroups(f, c.number(tag))
	laterAt := len(c.data)
	if f.code(c); allZero(c.data[laterAt:]) {
		c.data = c.data[:laterAt]
	} else {
		c.data[tagAt] |= hasLaterFields
		c.insertLength(laterAt)
	}
}

func (c *codec) decodeFault(tag uint64) *Fault {
	c.fault = c.lastFault // whose later fields are zero, since it is saved before they are read
	c.faultGroups(&c.fault, tag)
	if tag&hasLaterFields != 0 {
		c.withLength(c.fault.code)
	}
	return &c.fault
}

func (c *codec) faultGroups(f *Fault, tag uint64) {
	if tag&newThread != 0 {
		c.header(&f.Header)
	} else {
		delta(c, &f.Time, c.last.Time)
		c.last = f.Header
	}
	delta(c, &f.Address, c.lastFault.Address)
	delta(c, &f.Duration, 0)
	if tag&newClass != 0 {
		label(c, &f.Cause)
		label(c, &f.Verb)
		c.flags(&f.Control, &f.Code)
	}
	if tag&newMapping != 0 {
		c.texts(&f.Mapping)
	}
	if tag&newStack != 0 {
		c.stack(&f.Stack)
	}
	c.lastFault = *f
}
