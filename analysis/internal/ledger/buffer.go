package ledger

import (
	"cmp"
	"slices"
	"time"

	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

// maxReleased is how many ended buffers of a process wait for their DOFORK advice.
const maxReleased = 16

// Buffer is the state of one named range. A trace may hold 100,000 of them, so
// rare fields are behind pointers.
type Buffer struct {
	trace.Range
	ID      *report.Identity
	Process *Process
	Stack   *trace.Stack // of its creation
	TID     int          // that created it
	Serial  uint64
	Ended   uint64 // the serial number of the event that ended it; 0 while it lives

	// names holds its id as the program announced it and as the tracer found
	// it, or 0 for one that has not come or has been released.
	names      [2]trace.BufferID
	prev, next *Buffer  // among the live buffers of its process
	pieces     []*Piece // the addresses that it still holds

	Backing     trace.Backing
	shown       bool // the scope keeps it
	Found       bool
	wasPinned   bool
	WasDontFork bool
	InFinding   bool   // a finding names it, so it is folded last; package findings sets this
	visited     uint64 // by the event with this serial number
	firstClaim  uint64 // no fault that it was given has a lower serial number

	populate, pin share
	cpu           *cpuFaults
	madvise       []report.Madvise
	Residency     *Residency // nil if it was never read

	State State
}

// The indexes of Buffer.names.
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

// PinnedNow reports whether a device holds b's pages.
func (b *Buffer) PinnedNow() bool {
	return b.Backing == trace.BackingPinned && b.names[tracedName] != 0
}

// IsAnnounced reports whether the program has announced b and not withdrawn it.
func (b *Buffer) IsAnnounced() bool { return b.names[announcedName] != 0 }

// IsOwnMemory is false where the pages come from the kernel or the device.
func (b *Buffer) IsOwnMemory() bool {
	return b.Backing != trace.BackingMapped && b.Backing != trace.BackingDevice
}

// anyID returns an id of b's, or 0 for no buffer.
func (b *Buffer) anyID() trace.BufferID {
	if b == nil {
		return 0
	}
	return cmp.Or(b.names[announcedName], b.names[tracedName])
}

// Kind is KindNone for no buffer.
func (b *Buffer) Kind() trace.Kind {
	if b == nil {
		return trace.KindNone
	}
	return b.ID.Kind
}

func (l *Ledger) addBuffer(p *Process, e *trace.Buffer) *Buffer {
	if l.byID[e.ID] != nil {
		return nil // ids are never used again
	}
	if old := l.byID[e.Replaces]; old != nil {
		l.replace(old)
	}
	if p.ended || e.ID == 0 {
		return nil
	}
	b := l.sameBuffer(p, e)
	isNew := b == nil
	if isNew {
		b = l.newBuffer(p, e)
	} else {
		l.addSecondName(b, e)
	}
	b.names[nameIndex(e.Source)], l.byID[e.ID] = e.ID, b
	b.shown = l.Scope.HasBuffer(b)
	b.watchDevice(e)
	l.peakBuffers = max(l.peakBuffers, len(l.byID))
	if e.Source == trace.SourceAnnounced {
		p.announced++
	}
	b.wasPinned = b.wasPinned || e.Backing == trace.BackingPinned
	if e.Backing == trace.BackingDevice {
		return b
	}
	if e.DontFork {
		l.setDontFork(b)
	}
	if e.Backing == trace.BackingPinned {
		l.takePins(b, e.TID)
	}
	if isNew {
		l.claimFaults(b)
		l.take(&p.populated, b)
		l.claimAdvice(b, e.Header)
		l.warnIfCrowded(b)
	}
	return b
}

func (l *Ledger) newBuffer(p *Process, e *trace.Buffer) *Buffer {
	r := trace.Range{Start: e.Start, End: max(e.Start, e.End)}
	b := &Buffer{
		Range: r, Process: p, Stack: e.Stack, TID: e.TID, Serial: l.Serial, firstClaim: l.Serial, Backing: e.Backing, Found: e.Found, next: p.live,
		ID: &report.Identity{
			PID: p.PID, Kind: e.Kind, Object: e.Object, Number: e.Number, Device: e.Device, Name: e.Name,
			Address: report.Address(r.Start), Bytes: r.Bytes(), Source: e.Source,
		},
	}
	if b.next != nil {
		b.next.prev = b
	}
	p.live, p.HadBuffers = b, true
	if e.Backing != trace.BackingDevice {
		b.addPiece(r)
	}
	return b
}

func (b *Buffer) addPiece(r trace.Range) {
	if !r.Empty() {
		b.pieces = append(b.pieces, b.Process.Buffers.Insert(b, r))
	}
}

func (b *Buffer) removePieces() {
	for _, n := range b.pieces {
		b.Process.Buffers.Remove(n)
	}
	b.pieces = nil
}

// sameBuffer returns the buffer that e names a second time: the program announced
// one of the two, and the tracer found the other.
func (l *Ledger) sameBuffer(p *Process, e *trace.Buffer) *Buffer {
	name := nameIndex(e.Source)
	if e.Backing == trace.BackingDevice || name == tracedName && p.announced == 0 {
		return nil
	}
	for n := range p.Buffers.Within(byteAt(e.Start)) {
		b := n.Buffer
		if b.Start != e.Start || b.names[name] != 0 {
			continue
		}
		kind, samePages := b.ID.Kind, l.Pages(b.Range) == l.Pages(e.Range)
		// Some drivers pin only part of an SRQ's ring. But part of a registration is a different registration.
		if kind == e.Kind && (kind.IsQueue() || samePages) ||
			samePages && kind.IsQueue() && e.Kind.IsQueue() && (kind == trace.KindQueue || e.Kind == trace.KindQueue) {
			return b
		}
	}
	return nil
}

// addSecondName gives b the program's name for it and the kernel's facts about it.
func (l *Ledger) addSecondName(b *Buffer, e *trace.Buffer) {
	id := *b.ID
	if e.Source == trace.SourceAnnounced {
		id.Name = e.Name
	} else {
		id.Object, id.Number, id.Device, b.Backing = e.Object, e.Number, e.Device, e.Backing
	}
	if e.Kind != trace.KindQueue {
		id.Kind = e.Kind
	}
	id.Source = min(id.Source, e.Source)
	b.ID = &id
	if b.Stack == nil {
		b.Stack = e.Stack
	}
	if e.End > b.End {
		b.removePieces()
		b.End, id.Bytes = e.End, e.End-b.Start
		b.addPiece(b.Range)
	}
}

// replace undoes a registration that was only the memory of rings which are
// named next. They take back what it had been given.
func (l *Ledger) replace(b *Buffer) {
	l.unclaimFaults(b)
	l.returnShares(b)
	l.deregister(b)
	b.removePieces()
	l.unlist(b)
}

func (l *Ledger) deregister(b *Buffer) {
	for _, hook := range l.hooks.deregistered {
		hook(b)
	}
}

func (l *Ledger) release(e *trace.Release) *Buffer {
	b := l.byID[e.ID]
	if b == nil {
		return nil
	}
	p := b.Process
	if b.names[tracedName] == e.ID {
		l.deregister(b)
	}
	l.unname(b, slices.Index(b.names[:], e.ID))
	if b.names != [2]trace.BufferID{} {
		return b
	}
	b.removePieces()
	l.orphanReleased(b, e)
	p.lastRelease = l.Serial
	if b.WasDontFork {
		p.released = pushRecent(p.released, b, maxReleased)
	}
	l.endBuffer(b, e.Time)
	return b
}

// remap gives a buffer back the addresses that it lost to the Unmap before.
func (l *Ledger) remap(e *trace.Remap) *Buffer {
	b := l.byID[e.ID]
	if b == nil {
		return nil
	}
	whole := e.Intersect(b.Range)
	if whole.Empty() {
		return b
	}
	// Its neighbours are joined, or a ring that is mapped page by page would have as many pieces.
	b.pieces = slices.DeleteFunc(b.pieces, func(n *Piece) bool {
		if n.End < whole.Start || n.Start > whole.End {
			return false
		}
		whole = trace.Range{Start: min(whole.Start, n.Start), End: max(whole.End, n.End)}
		b.Process.Buffers.Remove(n)
		return true
	})
	b.addPiece(whole)
	b.Residency.outdate()
	return b
}

// pushRecent appends value to a list of at most limit, and drops the oldest for it.
func pushRecent[T any](list []T, value T, limit int) []T {
	if len(list) >= limit {
		list = slices.Delete(list, 0, 1)
	}
	return append(list, value)
}

func (l *Ledger) unname(b *Buffer, name int) {
	if b.names[name] == 0 {
		return
	}
	delete(l.byID, b.names[name])
	b.names[name] = 0
	if name == announcedName {
		b.Process.announced--
	}
}

// unlist takes b from among the live buffers.
func (l *Ledger) unlist(b *Buffer) {
	l.unname(b, announcedName)
	l.unname(b, tracedName)
	if b.prev != nil {
		b.prev.next = b.next
	} else {
		b.Process.live = b.next
	}
	if b.next != nil {
		b.next.prev = b.prev
	}
	b.prev, b.next, b.Ended = nil, nil, l.Serial
}

func (l *Ledger) endBuffer(b *Buffer, t time.Duration) {
	l.unlist(b)
	b.pieces = nil
	if !b.shown || !l.Counts(b.Process, t) {
		return
	}
	b.Process.populateFaults -= b.populate.faults
	b.Process.pinFaults -= b.pin.faults
	l.endedBuffers.push(b, b.InFinding || b.cpu != nil && b.cpu.datapath != nil)
	listed := max(limits.EndedBuffers, l.peakBuffers)
	if l.ForgetEnded {
		listed = limits.RecentBuffers
	}
	if old, ok := l.endedBuffers.excess(listed); ok {
		l.foldBuffer(old)
	}
}

// visit reports whether this is the first of b's pieces that the current event has met.
func (l *Ledger) visit(b *Buffer) bool {
	first := b.visited != l.Serial
	b.visited = l.Serial
	return first
}

// Name is b's name in a report, or "" for no buffer.
func (b *Buffer) Name() string {
	if b == nil {
		return ""
	}
	return b.ID.String()
}
