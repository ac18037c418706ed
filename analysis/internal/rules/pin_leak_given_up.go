package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/internal/spans"
	"qtrace/trace"
)

const (
	// A program may free memory and deregister it right afterwards. The pin
	// stays once this much time has passed, or this many objects were made.
	releaseGrace   = time.Second
	releaseObjects = 16
	// maxGivenUpParts bounds the separate ranges of one buffer.
	maxGivenUpParts = 1 << 8
)

var fixGivenUp = findings.NewRemedy("release-before-free", "deregister the memory, or destroy its queue, before it is freed or dropped; "+
	"the kernel cannot take back a page that a device holds")

// givenUpPins is the part of pin-leak that finds pages which only a pin keeps.
type givenUpPins struct {
	ledger *ledger.Ledger
	out    findings.Sink
	behind map[*ledger.Space]bool // those that have deferred pages
}

// givenUpSpace is in the state of an address space.
type givenUpSpace struct {
	pins  map[*givenUpPin]bool
	bytes uint64
	// since is when bytes last reached leakBytes, and made counts the objects that were made after that.
	since time.Duration
	made  int
	// mayReturn has the buffers whose pages still exist elsewhere: mremap may have moved them, or they are shared.
	mayReturn ledger.Index
	lost      lostPages
	// Once a page has been in many buffers, those that are replaced are gathered until dueAt, and then counted together.
	crowded  bool
	deferred spans.Map[struct{}]
	dueAt    time.Duration
}

// givenUpPin is in the state of a pinned buffer.
type givenUpPin struct {
	buffer *ledger.Buffer
	parts  []trace.Range // in order, and apart
	absent uint64        // bytes of a buffer from before the trace that its last survey did not find
	bytes  uint64
	drop   *ledger.Drop  // the first, or nil
	piece  *ledger.Piece // in mayReturn, or nil
	done   bool          // it is in a finding already, or a registration cache knows
}

func (g *givenUpPins) pinOf(b *ledger.Buffer) (*givenUpSpace, *givenUpPin) {
	pin := ledger.Ensure[givenUpPin](&b.State)
	pin.buffer = b
	return ledger.Ensure[givenUpSpace](&b.Process.State), pin
}

func (g *givenUpPins) watches(b *ledger.Buffer) bool {
	return b != nil && b.PinnedNow() && b.ID.Kind != trace.KindDoorbell && g.ledger.KeepsBuffer(b)
}

func (g *givenUpPins) dropped(p *ledger.Process, pages trace.Range, d *ledger.Drop) {
	if p.Buffers.First(pages) != nil {
		g.catchUp(p.Space, nil)
	}
	for n := range p.Buffers.Within(pages) {
		g.ledger.Visits++
		b := n.Buffer
		if !g.watches(b) {
			continue
		}
		part := g.ledger.Pages(n.Range).Intersect(pages)
		at, _ := p.Mappings.At(part.Start)
		shared := at.Value.Shared
		if shared && strings.HasPrefix(d.How, "MADV_DONTNEED") { // the pages stay in their file
			continue
		}
		space, pin := g.pinOf(b)
		// A cache deregisters when it sees fit. If it never does, what it holds grows.
		if !b.ID.Kind.IsQueue() && passesThrough(d.Stack, cacheHook) && (b.Stack == nil || passesThrough(b.Stack, cache)) {
			g.close(space, pin)
		}
		if pin.done {
			continue
		}
		if pin.piece == nil && (shared || d.How == trace.CallMremap.String()) {
			pin.piece = space.mayReturn.Insert(b, g.ledger.Pages(b.Range))
		}
		pin.drop = cmp.Or(pin.drop, d)
		g.set(space, pin, part, true)
	}
}

func (g *givenUpPins) event(event trace.Event, b *ledger.Buffer) {
	switch e := event.(type) {
	case *trace.Move:
		g.mayHaveReturned(g.ledger.Process(e.PID), e.From)
	case *trace.Map:
		if e.Shared { // it may be the same memory, until a PinCheck says otherwise
			g.mayHaveReturned(g.ledger.Process(e.PID), e.Range)
		}
	case *trace.PinCheck:
		if p := g.ledger.Process(e.PID); e.ID != 0 {
			g.checked(b, e.Range, e.Replaced)
		} else if p != nil {
			g.checkedAll(p, e)
		}
	case *trace.Buffer:
		if b != nil {
			g.catchUp(b.Process.Space, b)
		}
	case *trace.Stop:
		for space := range g.behind {
			g.catchUp(space, nil)
		}
	case *trace.Residency:
		if g.watches(b) && b.Found {
			g.surveyed(b, e)
		}
	}
}

// checkedAll takes a check of every buffer in its range.
func (g *givenUpPins) checkedAll(p *ledger.Process, e *trace.PinCheck) {
	space := ledger.Ensure[givenUpSpace](&p.State)
	if e.Replaced && space.crowded {
		if !g.behind[p.Space] {
			g.behind[p.Space], space.dueAt = true, g.ledger.Now+releaseGrace
			g.ledger.WakeAt(space.dueAt)
		}
		addPages(&space.deferred, g.ledger.Pages(e.Range))
		return
	}
	if !e.Replaced {
		if space.deferred.Delete(g.ledger.Pages(e.Range)); !space.lost.Overlaps(e.Range) {
			return
		}
	}
	count := 0
	for n := range p.Buffers.Within(e.Range) {
		g.checked(n.Buffer, e.Range, e.Replaced)
		count++
	}
	g.ledger.Visits += uint64(count)
	space.crowded = space.crowded || count > maxOverlapping && e.Bytes() <= g.ledger.PageSize
}

// catchUp counts the deferred pages, before the buffers change. They were replaced before newest came, which may be nil.
func (g *givenUpPins) catchUp(in *ledger.Space, newest *ledger.Buffer) {
	if !g.behind[in] {
		return
	}
	delete(g.behind, in)
	space := ledger.Find[givenUpSpace](&in.State)
	all := trace.Range{Start: everywhere.End}
	for span := range space.deferred.All() {
		all = trace.Range{Start: min(all.Start, span.Start), End: span.End}
	}
	for n := range in.Buffers.Within(all) {
		room := maxGivenUpParts
		for span := range space.deferred.Within(n.Range) {
			if room--; room < 0 || n.Buffer == newest {
				break
			}
			g.checked(n.Buffer, span.Range, true)
		}
		g.ledger.Visits++
	}
	space.deferred = spans.Map[struct{}]{}
}

func (g *givenUpPins) catchUpWhenDue() {
	for in := range g.behind {
		if dueAt := ledger.Find[givenUpSpace](&in.State).dueAt; g.ledger.Now < dueAt {
			g.ledger.WakeAt(dueAt)
		} else {
			g.catchUp(in, nil)
		}
	}
}

func (g *givenUpPins) checked(b *ledger.Buffer, r trace.Range, replaced bool) {
	if g.watches(b) && !g.cacheMayKnow(b) {
		space, pin := g.pinOf(b)
		g.set(space, pin, g.ledger.Pages(r).Intersect(g.ledger.Pages(b.Range)), replaced)
	}
}

// surveyed takes the absent pages of private memory for given up, since a pinned page cannot be reclaimed.
func (g *givenUpPins) surveyed(b *ledger.Buffer, e *trace.Residency) {
	at, _ := b.Process.Mappings.At(b.Start)
	if e.Resident >= e.Pages && ledger.Find[givenUpPin](&b.State) == nil || at.Value.Shared || strings.HasPrefix(at.Value.Name, "/") || g.cacheMayKnow(b) {
		return
	}
	space, pin := g.pinOf(b)
	pin.absent = min(g.ledger.Pages(b.Range).Bytes(), (e.Pages-min(e.Pages, e.Resident))*g.ledger.PageSize)
	g.recount(space, pin)
}

// cacheMayKnow reports whether a registration cache may have heard, before the trace, that b's memory is gone.
func (g *givenUpPins) cacheMayKnow(b *ledger.Buffer) bool {
	space := ledger.Find[staleSpace](&b.Process.State)
	return b.Found && !b.ID.Kind.IsQueue() && space != nil && space.hasCacheHook
}

func (g *givenUpPins) mayHaveReturned(p *ledger.Process, pages trace.Range) {
	space := ledger.Find[givenUpSpace](&p.State)
	if space == nil {
		return
	}
	g.catchUp(p.Space, nil)
	for _, n := range slices.Collect(space.mayReturn.Within(pages)) {
		pin := ledger.Find[givenUpPin](&n.Buffer.State)
		if g.set(space, pin, g.ledger.Pages(pages), false); len(pin.parts) == 0 {
			space.mayReturn.Remove(n)
			pin.piece, pin.drop = nil, nil
		}
	}
}

// set says whether the process has given up some of a buffer's pages, or has them.
func (g *givenUpPins) set(space *givenUpSpace, pin *givenUpPin, pages trace.Range, givenUp bool) {
	if pin.done || pages.Empty() {
		return
	}
	first := 0
	for first < len(pin.parts) && pin.parts[first].End < pages.Start {
		first++
	}
	if known, _ := space.lost.At(pages.Start); givenUp && !ledger.Covers(known.Range, pages) {
		space.lost.add(pages)
	}
	last, whole := first, pages
	for ; last < len(pin.parts) && pin.parts[last].Start <= pages.End; last++ {
		whole = trace.Range{Start: min(whole.Start, pin.parts[last].Start), End: max(whole.End, pin.parts[last].End)}
	}
	instead := []trace.Range{whole}
	if !givenUp {
		instead = slices.DeleteFunc([]trace.Range{{Start: whole.Start, End: pages.Start}, {Start: pages.End, End: whole.End}}, trace.Range.Empty)
	}
	if len(instead) > last-first && len(pin.parts) >= maxGivenUpParts {
		instead = instead[1:] // too little is counted, and never too much
	}
	pin.parts = slices.Replace(pin.parts, first, last, instead...)
	g.recount(space, pin)
}

func (g *givenUpPins) recount(space *givenUpSpace, pin *givenUpPin) {
	var bytes uint64
	for _, part := range pin.parts {
		bytes += part.Bytes()
	}
	if bytes = max(bytes, pin.absent); pin.done {
		bytes = 0
	}
	if space.bytes < leakBytes {
		space.since, space.made = g.ledger.Now, 0
	}
	space.bytes += bytes - pin.bytes
	if pin.bytes = bytes; bytes == 0 {
		delete(space.pins, pin)
		return
	}
	if space.pins == nil {
		space.pins = map[*givenUpPin]bool{}
	}
	space.pins[pin] = true
	if pin.absent > 0 && pin.drop == nil && space.bytes >= leakBytes {
		space.made = releaseObjects // nothing says for how long, and the trace may be a short one
	}
}

// close stops counting a buffer.
func (g *givenUpPins) close(space *givenUpSpace, pin *givenUpPin) {
	if pin.piece != nil {
		space.mayReturn.Remove(pin.piece)
	}
	pin.done, pin.piece, pin.parts, pin.drop = true, nil, nil, nil
	g.recount(space, pin)
}

func (g *givenUpPins) objectBegan(o *ledger.Object) {
	if space := ledger.Find[givenUpSpace](&o.Process.State); space != nil && !o.Found {
		space.made++
	}
}

func (g *givenUpPins) deregistered(b *ledger.Buffer) {
	g.catchUp(b.Process.Space, nil)
	if ledger.Find[givenUpPin](&b.State) == nil {
		return
	}
	space, pin := g.pinOf(b)
	// A clean-up does not make up for a leak that has lasted.
	if pin.bytes > 0 && g.ledger.Now-space.since >= leakTime {
		g.judgeAtEnd(b.Process, g.ledger.Now)
	}
	g.close(space, pin)
}

// judgeAtEnd gives the final verdict on all that p has given up.
func (g *givenUpPins) judgeAtEnd(p *ledger.Process, t time.Duration) {
	g.catchUp(p.Space, nil)
	if space := ledger.Find[givenUpSpace](&p.State); space != nil && space.bytes >= leakBytes {
		g.out.Fire(g.verdict(p, space, t))
		for pin := range space.pins {
			g.close(space, pin)
		}
	}
}

func (g *givenUpPins) judge(draft findings.Sink, p *ledger.Process) {
	space, now := ledger.Find[givenUpSpace](&p.State), g.ledger.Now
	if space != nil && space.bytes >= leakBytes && (now-space.since >= releaseGrace || space.made >= releaseObjects) {
		draft.Record(g.verdict(p, space, now))
	}
}

// verdict names the call site whose buffers keep most, and the oldest of those.
func (g *givenUpPins) verdict(p *ledger.Process, space *givenUpSpace, t time.Duration) findings.Firing {
	type share struct {
		amount
		oldest *givenUpPin
	}
	sites := map[string]share{}
	for pin := range space.pins {
		site := pin.buffer.Stack.CallSite()
		sum := sites[site]
		if sum.oldest == nil || pin.buffer.Serial < sum.oldest.buffer.Serial {
			sum.oldest = pin
		}
		sites[site] = share{amount{sum.objects + 1, sum.bytes + pin.bytes}, sum.oldest}
	}
	most := slices.MaxFunc(slices.Collect(maps.Values(sites)), func(x, y share) int {
		return cmp.Or(cmp.Compare(x.bytes, y.bytes), cmp.Compare(y.oldest.buffer.Serial, x.oldest.buffer.Serial))
	})
	b, drop := most.oldest.buffer, most.oldest.drop
	return findings.Firing{
		Process: p, Head: trace.Header{Time: t, TID: b.TID}, Buffer: b, Stack: b.Stack, Remedy: fixGivenUp, Weight: space.bytes,
		Message: func() string {
			text := fmt.Sprintf("%s stay pinned in %s %d after it gave the memory up, and count in no RSS: ", layout.Bytes(space.bytes), p.Comm, p.PID)
			if len(sites) > 1 {
				text += layout.Bytes(most.bytes) + " of it in "
			}
			text += introduce(b)
			if via := b.Stack.Via(); via != "" {
				text += " through " + via
			}
			if most.objects > 1 {
				text += " and " + layout.Count(most.objects-1) + " more like it"
			}
			if drop != nil {
				text += ", given up by " + drop.How + within(drop.Stack)
			}
			return text
		},
	}
}
