package analysis

import (
	"cmp"
	"slices"
	"time"

	"qtrace/trace"
)

// maxReleased is how many ended buffers of a process wait for their DOFORK advice.
const maxReleased = 16

// buffer is the state of one named range. A trace may hold 100,000 of them, so
// what few have is behind pointers.
type buffer struct {
	trace.Range
	id      *Identity
	process *process
	stack   *trace.Stack // of its creation
	tid     int          // that created it
	serial  uint64
	ended   uint64 // the serial number of the event that ended it; 0 while it lives

	// names holds its id as the program announced it and as the tracer found
	// it, or 0 for one that has not come or has been released.
	names      [2]trace.BufferID
	prev, next *buffer  // among the live buffers of its process
	pieces     []*piece // the addresses that it still holds
	dropped    []*piece // pinned pages that the process has lost

	backing     trace.Backing
	shown       bool // the options keep it
	found       bool
	wasPinned   bool
	wasDontFork bool
	spilled     bool   // it has had its dontfork-spill
	blamed      bool   // a finding names it
	stale       bool   // it has had its stale-pin
	visited     uint64 // by the event with this serial number
	firstClaim  uint64 // no fault that it was given has a lower serial number

	populate, pin share
	cpu           *cpuFaults
	madvise       adviceTotals
	residency     *reading
}

// The indexes of buffer.names.
const (
	announcedName = iota
	tracedName
)

func nameIndex(source trace.Source) int {
	if source == trace.SourceAnnounced {
		return announcedName
	}
	return tracedName
}

// pinnedNow reports whether a device holds b's pages.
func (b *buffer) pinnedNow() bool {
	return b.backing == trace.BackingPinned && b.names[tracedName] != 0
}

// isOwnMemory is false where the pages come from the kernel or the device.
func (b *buffer) isOwnMemory() bool {
	return b.backing != trace.BackingMapped && b.backing != trace.BackingDevice
}

// someName returns an id of b's, or 0 for no buffer.
func (b *buffer) someName() trace.BufferID {
	if b == nil {
		return 0
	}
	return cmp.Or(b.names[announcedName], b.names[tracedName])
}

func (b *buffer) kind() trace.Kind {
	if b == nil {
		return trace.KindNone
	}
	return b.id.Kind
}

func (a *Analyzer) addBuffer(p *process, e *trace.Buffer) *buffer {
	if a.byID[e.ID] != nil {
		return nil // ids are never used again
	}
	if old := a.byID[e.Replaces]; old != nil {
		a.dissolve(old)
	}
	if p.ended || e.ID == 0 {
		return nil
	}
	b := a.twin(p, e)
	isNew := b == nil
	if isNew {
		b = a.newBuffer(p, e)
	} else {
		a.merge(b, e)
	}
	b.names[nameIndex(e.Source)], a.byID[e.ID] = e.ID, b
	b.shown = a.scope.hasKind(b.id.Kind)
	a.peakBuffers = max(a.peakBuffers, len(a.byID))
	if e.Source == trace.SourceAnnounced {
		p.announced++
	}
	b.wasPinned = b.wasPinned || e.Backing == trace.BackingPinned
	if e.Backing == trace.BackingDevice {
		return b
	}
	if e.DontFork {
		a.noteDontFork(b)
	}
	if e.Backing == trace.BackingPinned {
		a.takePins(b, e.TID)
		a.checkRegisteredAnew(b, e.Header)
	}
	if isNew {
		a.claimFaults(b)
		a.take(&p.populated, b)
		a.claimAdvice(b, e.Header)
	}
	return b
}

func (a *Analyzer) newBuffer(p *process, e *trace.Buffer) *buffer {
	r := trace.Range{Start: e.Start, End: max(e.Start, e.End)}
	b := &buffer{
		Range: r, process: p, stack: e.Stack, tid: e.TID, serial: a.serial, firstClaim: a.serial, backing: e.Backing, found: e.Found, next: p.live,
		id: &Identity{
			PID: p.pid, Kind: e.Kind, Object: e.Object, Number: e.Number, Device: e.Device, Name: e.Name,
			Address: Address(r.Start), Bytes: r.Bytes(), Source: e.Source,
		},
	}
	if b.next != nil {
		b.next.prev = b
	}
	p.live, p.hadBuffers = b, true
	if e.Backing != trace.BackingDevice {
		b.hold(r)
	}
	return b
}

func (b *buffer) hold(r trace.Range) {
	if !r.Empty() {
		b.pieces = append(b.pieces, b.process.buffers.insert(b, r))
	}
}

func (b *buffer) letGo() {
	for _, n := range b.pieces {
		b.process.buffers.remove(n)
	}
	b.pieces = nil
}

// twin returns the buffer that e names a second time: the program announced
// one of the two, and the tracer found the other.
func (a *Analyzer) twin(p *process, e *trace.Buffer) *buffer {
	name := nameIndex(e.Source)
	if e.Backing == trace.BackingDevice || name == tracedName && p.announced == 0 {
		return nil
	}
	for n := range p.buffers.within(byteAt(e.Start)) {
		b := n.buffer
		if b.Start != e.Start || b.names[name] != 0 {
			continue
		}
		kind, samePages := b.id.Kind, a.pages(b.Range) == a.pages(e.Range)
		// A ring may be pinned in part, as mlx5 does with an SRQ. Part of a registration is another one.
		if kind == e.Kind && (kind.IsQueue() || samePages) ||
			samePages && kind.IsQueue() && e.Kind.IsQueue() && (kind == trace.KindQueue || e.Kind == trace.KindQueue) {
			return b
		}
	}
	return nil
}

// merge gives b the program's name for it and the kernel's facts about it.
func (a *Analyzer) merge(b *buffer, e *trace.Buffer) {
	id := *b.id
	if e.Source == trace.SourceAnnounced {
		id.Name = e.Name
	} else {
		id.Object, id.Number, id.Device, b.backing = e.Object, e.Number, e.Device, e.Backing
	}
	if e.Kind != trace.KindQueue {
		id.Kind = e.Kind
	}
	id.Source = min(id.Source, e.Source)
	b.id = &id
	if b.stack == nil {
		b.stack = e.Stack
	}
	if e.End > b.End {
		b.letGo()
		b.End, id.Bytes = e.End, e.End-b.Start
		b.hold(b.Range)
	}
}

// dissolve undoes a registration that was only the memory of rings which are
// named next. They take back what it had been given.
func (a *Analyzer) dissolve(b *buffer) {
	a.unclaimFaults(b)
	a.giveBack(b)
	b.forgetDrops()
	b.letGo()
	a.unlist(b)
}

func (a *Analyzer) release(e *trace.Release) *buffer {
	b := a.byID[e.ID]
	if b == nil {
		return nil
	}
	p := b.process
	if b.names[tracedName] == e.ID {
		b.forgetDrops()
	}
	a.unname(b, slices.Index(b.names[:], e.ID))
	if b.names != [2]trace.BufferID{} {
		return b
	}
	b.letGo()
	a.orphan(b, e)
	p.lastRelease = a.serial
	if b.wasDontFork {
		p.released = pushRecent(p.released, b, maxReleased)
	}
	a.endBuffer(b, e.Time)
	return b
}

// pushRecent appends value to a list of at most limit, and drops the oldest for it.
func pushRecent[T any](list []T, value T, limit int) []T {
	if len(list) >= limit {
		list = slices.Delete(list, 0, 1)
	}
	return append(list, value)
}

func (a *Analyzer) unname(b *buffer, name int) {
	if b.names[name] == 0 {
		return
	}
	delete(a.byID, b.names[name])
	b.names[name] = 0
	if name == announcedName {
		b.process.announced--
	}
}

// unlist takes b from among the live buffers.
func (a *Analyzer) unlist(b *buffer) {
	a.unname(b, announcedName)
	a.unname(b, tracedName)
	if b.prev != nil {
		b.prev.next = b.next
	} else {
		b.process.live = b.next
	}
	if b.next != nil {
		b.next.prev = b.prev
	}
	b.prev, b.next, b.ended = nil, nil, a.serial
}

func (a *Analyzer) endBuffer(b *buffer, t time.Duration) {
	a.unlist(b)
	b.pieces, b.dropped = nil, nil
	if !b.shown || !a.counts(b.process, t) {
		return
	}
	b.process.populateFaults -= b.populate.faults
	b.process.pinFaults -= b.pin.faults
	a.endedBuffers.push(b, b.blamed || b.cpu != nil && b.cpu.datapath != nil)
	if old, ok := a.endedBuffers.excess(max(minEndedBuffers, a.peakBuffers)); ok {
		a.foldBuffer(old)
	}
}

// visit reports whether this is the first of b's pieces that the event in hand has met.
func (a *Analyzer) visit(b *buffer) bool {
	first := b.visited != a.serial
	b.visited = a.serial
	return first
}
