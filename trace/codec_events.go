package trace

import "fmt"

// layouts says how each event but a Fault is stored: its place in this table,
// its header, and then these fields. Any change needs a new format version,
// once a release has written the old one.
var layouts = [...]layout{
	layoutOf(func(c *codec, e *Start) {
		c.wall(&e.Wall)
		c.texts(&e.Version, &e.Host.Name, &e.Host.Kernel, &e.Host.Arch, &e.Host.THP)
		integers(c, &e.Rank, &e.Host.MaxMapCount)
		integers(c, &e.Host.PageSize)
		named(c, &e.Mode, modeNames)
		named(c, &e.Hooks, mechanismNames)
		named(c, &e.Host.CopyOnFork, answerNames)
		c.flags(&e.Latency)
	}),
	layoutOf(func(c *codec, e *Stop) { integers(c, &e.Status) }),
	layoutOf(func(c *codec, e *Device) {
		c.texts(&e.Name, &e.Driver)
		integers(c, &e.Node)
	}),
	layoutOf(func(c *codec, e *Library) {
		c.texts(&e.Path, &e.BuildID)
		c.flags(&e.Provider)
	}),
	layoutOf(func(c *codec, e *Loss) {
		integers(c, &e.Faults, &e.Others)
		c.texts(&e.Reason)
	}),
	layoutOf(func(c *codec, e *Notice) {
		c.texts(&e.Text)
		c.flags(&e.Warning, &e.Incomplete)
	}),
	layoutOf(func(c *codec, e *Process) {
		integers(c, &e.Parent)
		c.texts(&e.Comm, &e.Cgroup)
		named(c, &e.Origin, originNames)
		integers(c, &e.Duration)
		c.stack(&e.Stack)
	}),
	layoutOf(func(c *codec, e *Exec) { c.texts(&e.Comm) }),
	layoutOf(func(c *codec, e *Exit) {
		integers(c, &e.Status)
		integers(c, &e.Signal)
	}),
	layoutOf(func(c *codec, e *Thread) { c.texts(&e.Comm) }),
	layoutOf(func(c *codec, e *Signal) {
		integers(c, &e.Signal)
		integers(c, &e.Address)
		c.flags(&e.Handled)
		c.stack(&e.Stack)
	}),
	layoutOf(func(c *codec, e *Usage) {
		integers(c, &e.MapCount)
		integers(c, &e.PinnedBytes, &e.MemlockLimit)
		c.flags(&e.ForkSafe)
	}),
	layoutOf(func(c *codec, e *Buffer) {
		c.span(&e.Range)
		integers(c, &e.ID, &e.Replaces)
		named(c, &e.Kind, kindNames)
		named(c, &e.Object, objectNames)
		named(c, &e.Source, sourceNames)
		named(c, &e.Backing, backingNames)
		integers(c, &e.Number)
		c.texts(&e.Device, &e.Name)
		c.flags(&e.Found, &e.DontFork)
		c.stack(&e.Stack)
	}),
	layoutOf(func(c *codec, e *Release) {
		integers(c, &e.ID)
		c.stack(&e.Stack)
	}),
	layoutOf(func(c *codec, e *Residency) {
		integers(c, &e.ID)
		integers(c, &e.Pages, &e.Resident, &e.Cold, &e.Huge)
		integers(c, &e.Node)
		c.flags(&e.Final)
	}),
	layoutOf(func(c *codec, e *Tally) { integers(c, &e.Faults) }),
	layoutOf(func(c *codec, e *Map) {
		c.span(&e.Range)
		c.texts(&e.Name)
		integers(c, &e.PageSize)
		integers(c, &e.MapCount)
		c.flags(&e.Shared, &e.DontFork, &e.Found)
	}),
	layoutOf(func(c *codec, e *Unmap) {
		c.span(&e.Range)
		named(c, &e.Call, callNames)
		c.stack(&e.Stack)
	}),
	layoutOf(func(c *codec, e *Move) {
		c.span(&e.From)
		c.span(&e.To)
	}),
	layoutOf(func(c *codec, e *MapFailure) {
		named(c, &e.Call, callNames)
		integers(c, &e.Bytes)
		integers(c, &e.MapCount)
		c.stack(&e.Stack)
	}),
	layoutOf(func(c *codec, e *Advise) {
		c.span(&e.Range)
		integers(c, &e.Advice)
		named(c, &e.Call, callNames)
		delta(c, &e.Target, e.PID)
		integers(c, &e.Errno)
		integers(c, &e.Duration)
		integers(c, &e.MapCount)
		c.stack(&e.Stack)
	}),
	layoutOf(func(c *codec, e *Populate) {
		c.span(&e.Range)
		named(c, &e.Call, callNames)
		integers(c, &e.Faults)
		integers(c, &e.Duration)
	}),
	layoutOf(func(c *codec, e *Pin) {
		c.span(&e.Range)
		integers(c, &e.Faults, &e.MemlockLimit, &e.PinnedBytes)
		integers(c, &e.Duration)
		integers(c, &e.Errno)
		c.flags(&e.Writable)
		c.stack(&e.Stack)
	}),
}

type layout struct {
	create func() Event
	fits   func(Event) bool
	fields func(*codec, Event)
}

func layoutOf[T any, P interface {
	*T
	Event
}](fields func(*codec, P)) layout {
	return layout{
		create: func() Event { return P(new(T)) },
		fits:   func(event Event) bool { _, ok := event.(P); return ok },
		fields: func(c *codec, event Event) { fields(c, event.(P)) },
	}
}

// A fault's tag has faultTag set, and a bit for each group of fields that
// differs from the previous fault's. Only those groups are stored.
const (
	newThread = 1 << iota
	newClass
	newMapping
	newStack
	faultTag = 1 << 6
)

func (c *codec) encode(event Event) {
	c.trimTables()
	if fault, ok := event.(*Fault); ok {
		c.faultFields(fault, c.number(c.tagFor(fault)))
		return
	}
	for tag := range layouts {
		if layouts[tag].fits(event) {
			c.number(uint64(tag))
			c.header(event.Head())
			layouts[tag].fields(c, event)
			return
		}
	}
	c.fail(fmt.Errorf("a recording cannot hold a %T", event))
}

func (c *codec) decode() Event {
	c.trimTables()
	tag := c.number(0)
	if tag&faultTag != 0 {
		c.fault = c.lastFault
		c.faultFields(&c.fault, tag)
		return &c.fault
	}
	if tag >= uint64(len(layouts)) {
		c.fail(fmt.Errorf("unknown event type %d", tag))
		return nil
	}
	event := layouts[tag].create()
	c.header(event.Head())
	layouts[tag].fields(c, event)
	return event
}

func (c *codec) header(h *Header) {
	delta(c, &h.Time, c.last.Time)
	delta(c, &h.PID, c.last.PID)
	delta(c, &h.TID, h.PID)
	c.last = *h
}

func (c *codec) tagFor(f *Fault) uint64 {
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
	return tag
}

func (c *codec) faultFields(f *Fault, tag uint64) {
	if tag&newThread != 0 {
		c.header(&f.Header)
	} else {
		delta(c, &f.Time, c.last.Time)
		c.last = f.Header
	}
	delta(c, &f.Address, c.lastFault.Address)
	integers(c, &f.Duration)
	if tag&newClass != 0 {
		named(c, &f.Cause, causeNames)
		named(c, &f.Verb, verbNames)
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
