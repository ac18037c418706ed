package ledger

import (
	"math/bits"
	"slices"
	"time"

	"qtrace/internal/spans"
	"qtrace/report"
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
	pages  trace.Range
	phase  report.Phase
	serial uint64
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

// within is the share of r, which is whole pages of the prefault.
func (f *prefault) within(r trace.Range) share {
	from, to := f.upTo(r.Start), f.upTo(r.End)
	return share{to.faults - from.faults, to.time - from.time}
}

// give hands b the share of r.
func (f *prefault) give(b *Buffer, r trace.Range) {
	own := &b.populate
	if f.phase == report.PhasePin {
		own = &b.pin
	}
	part := f.within(r)
	own.faults += part.faults
	own.time += part.time
}

// take gives b the unclaimed shares of its pages. A page that two buffers share goes to the first.
func (l *Ledger) take(waiting *spans.Map[*prefault], b *Buffer) {
	if waiting.Len() == 0 {
		return
	}
	pages := l.Pages(b.Range)
	for span := range waiting.Within(pages) {
		span.Value.give(b, span.Intersect(pages))
	}
	waiting.Delete(pages)
}

// distribute gives the unclaimed shares of r to the live buffers that want it, narrowest
// first, and returns the first of them.
func (l *Ledger) distribute(p *Process, waiting *spans.Map[*prefault], r trace.Range, wants func(*Buffer) bool) *Buffer {
	var takers []*Buffer
	for n := range p.Buffers.Within(r) {
		if l.visit(n.Buffer) && wants(n.Buffer) {
			takers = append(takers, n.Buffer)
		}
	}
	if len(takers) == 0 {
		return nil
	}
	slices.SortFunc(takers, func(x, y *Buffer) int {
		if precedenceOf(x).beats(precedenceOf(y)) {
			return -1
		}
		return 1
	})
	for _, b := range takers {
		b.Residency.outdate()
		l.take(waiting, b)
	}
	return takers[0]
}

func (l *Ledger) populate(p *Process, e *trace.Populate) *Buffer {
	f := &prefault{pages: l.Pages(e.Range), phase: report.PhasePopulate, serial: l.Serial}
	if l.Counts(p, e.Time) {
		f.share = share{e.Faults, e.Duration}
		p.populateFaults += e.Faults
	}
	l.touch(p, f.pages, e.Header, nil)
	var waiting spans.Map[*prefault]
	waiting.Set(f.pages, f)
	// A new mapping has no buffer yet, though an on-demand registration may span it.
	first := l.distribute(p, &waiting, f.pages, func(*Buffer) bool { return e.Call != trace.CallMmap })
	// To populate what is there already takes no faults, and must not hide those that were taken.
	if f.faults > 0 {
		for span := range waiting.All() {
			l.await(p, &p.populated, span.Range, f)
		}
	}
	return first
}

func (l *Ledger) pin(p *Process, e *trace.Pin) *Buffer {
	f := &prefault{pages: l.Pages(e.Range), phase: report.PhasePin, serial: l.Serial}
	if l.Counts(p, e.Time) {
		f.share = share{e.Faults, e.Duration}
		p.pinFaults += e.Faults
	}
	l.notePin(p, e)
	if e.Errno != 0 {
		l.orphanFailedPin(p, e)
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
	l.await(p, waiting, f.pages, f)
	if p.announced == 0 {
		return nil
	}
	return l.distribute(p, waiting, f.pages, func(b *Buffer) bool {
		pinned := b.IsAnnounced() && f.pages.Contains(b.Start)
		b.wasPinned = b.wasPinned || pinned
		return pinned
	})
}

// takePins gives b its part of the pins that its creation took, on the same thread.
func (l *Ledger) takePins(b *Buffer, tid int) {
	if waiting := b.Process.pins[tid]; waiting != nil {
		l.take(waiting, b)
	}
	l.take(&b.Process.returnedPins, b)
}

// returnShares lets b's shares wait for other buffers again.
func (l *Ledger) returnShares(b *Buffer) {
	p, pages := b.Process, l.Pages(b.Range)
	l.await(p, &p.populated, pages, &prefault{b.populate, pages, report.PhasePopulate, l.Serial})
	l.await(p, &p.returnedPins, pages, &prefault{b.pin, pages, report.PhasePin, l.Serial})
}
