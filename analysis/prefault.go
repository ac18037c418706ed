package analysis

import (
	"math/bits"
	"slices"
	"time"

	"qtrace/internal/spans"
	"qtrace/trace"
)

// maxPinningThreads bounds the pins that wait for a buffer which never came.
const maxPinningThreads = 1 << 12

// A share is some of the faults that the kernel took by itself, and their time.
type share struct {
	faults uint64
	time   time.Duration
}

// A prefault is one populate or pin. Only its total is known, so buffers get
// their shares by pages.
type prefault struct {
	share
	pages trace.Range
	phase Phase
}

// upTo is the share of the pages below address. Differences of it add up
// exactly, however the range is cut.
func (f *prefault) upTo(address uint64) share {
	scale := func(total uint64) uint64 {
		high, low := bits.Mul64(total, address-f.pages.Start)
		part, _ := bits.Div64(high, low, f.pages.Bytes())
		return part
	}
	return share{scale(f.faults), time.Duration(scale(uint64(max(0, f.time))))}
}

// give hands b the share of r, which is whole pages of the prefault.
func (f *prefault) give(b *buffer, r trace.Range) {
	own := &b.populate
	if f.phase == PhasePin {
		own = &b.pin
	}
	from, to := f.upTo(r.Start), f.upTo(r.End)
	own.faults += to.faults - from.faults
	own.time += to.time - from.time
}

// take gives b what waits on its pages. A page that two buffers share goes to the first.
func (a *Analyzer) take(waiting *spans.Map[*prefault], b *buffer) {
	if waiting.Len() == 0 {
		return
	}
	pages := a.pages(b.Range)
	for span := range waiting.Within(pages) {
		span.Value.give(b, span.Intersect(pages))
	}
	waiting.Delete(pages)
}

// shareOut gives what waits on r to the live buffers that want it, narrowest
// first, and returns the first of them.
func (a *Analyzer) shareOut(p *process, waiting *spans.Map[*prefault], r trace.Range, wants func(*buffer) bool) *buffer {
	var takers []*buffer
	for n := range p.buffers.within(r) {
		if a.visit(n.buffer) && wants(n.buffer) {
			takers = append(takers, n.buffer)
		}
	}
	if len(takers) == 0 {
		return nil
	}
	slices.SortFunc(takers, func(x, y *buffer) int {
		if claimOf(x).beats(claimOf(y)) {
			return -1
		}
		return 1
	})
	for _, b := range takers {
		b.residency.outdate()
		a.take(waiting, b)
	}
	return takers[0]
}

func (a *Analyzer) populate(p *process, e *trace.Populate) *buffer {
	f := &prefault{pages: a.pages(e.Range), phase: PhasePopulate}
	if a.counts(p, e.Time) {
		f.share = share{e.Faults, e.Duration}
		p.populateFaults += e.Faults
	}
	a.checkReuse(p, f.pages, e.Header, nil)
	var waiting spans.Map[*prefault]
	waiting.Set(f.pages, f)
	// A new mapping is nobody's yet, though an on-demand registration may span it.
	first := a.shareOut(p, &waiting, f.pages, func(*buffer) bool { return e.Call != trace.CallMmap })
	// To populate what is there already takes no faults, and must not hide those that were taken.
	if f.faults > 0 {
		for span := range waiting.All() {
			p.populated.Set(span.Range, f)
		}
	}
	return first
}

func (a *Analyzer) pin(p *process, e *trace.Pin) *buffer {
	f := &prefault{pages: a.pages(e.Range), phase: PhasePin}
	if a.counts(p, e.Time) {
		f.share = share{e.Faults, e.Duration}
		p.pinFaults += e.Faults
	}
	p.pinnedBytes, p.memlockLimit = e.PinnedBytes, e.MemlockLimit
	if e.Errno != 0 {
		a.checkPinFailure(p, e)
		a.orphanFailedPin(p, e)
		return nil
	}
	if p.pins == nil || len(p.pins) >= maxPinningThreads {
		p.pins = map[int]*spans.Map[*prefault]{}
	}
	waiting := p.pins[e.TID]
	if waiting == nil {
		waiting = new(spans.Map[*prefault])
		p.pins[e.TID] = waiting
	}
	waiting.Set(f.pages, f)
	if p.announced == 0 {
		return nil
	}
	return a.shareOut(p, waiting, f.pages, func(b *buffer) bool {
		pinned := b.names[announcedName] != 0 && f.pages.Contains(b.Start)
		b.wasPinned = b.wasPinned || pinned
		return pinned
	})
}

// takePins gives b its part of the pins that its creation took, on the same thread.
func (a *Analyzer) takePins(b *buffer, tid int) {
	if waiting := b.process.pins[tid]; waiting != nil {
		a.take(waiting, b)
	}
	a.take(&b.process.returnedPins, b)
}

// giveBack lets b's shares wait for other buffers again.
func (a *Analyzer) giveBack(b *buffer) {
	p, pages := b.process, a.pages(b.Range)
	p.populated.Set(pages, &prefault{b.populate, pages, PhasePopulate})
	p.returnedPins.Set(pages, &prefault{b.pin, pages, PhasePin})
}
