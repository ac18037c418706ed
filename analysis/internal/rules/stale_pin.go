package rules

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/limits"
	"qtrace/internal/spans"
	"qtrace/report"
	"qtrace/trace"
)

const (
	fixStale      = "deregister before the memory is freed or dropped; a registration cache must be told of munmap, brk, mremap and madvise"
	fixStaleQueue = "destroy the queue before its memory is freed or dropped"
	fixStaleNote  = "nothing, if the old registration is never used again; deregister it to free the pages that it holds"

	// reuseGrace is how long OnFinding waits to see whether a reused address is registered anew.
	reuseGrace = time.Second
	// maxDropped bounds the separate dropped ranges of one pinned buffer.
	maxDropped = 1 << 12
)

var droppedWarning = limits.Warning("stale-pin watches only the first %s dropped ranges of a buffer", maxDropped)

type stalePin struct {
	ledger *ledger.Ledger
	out    findings.Sink
	// unreported has the reuses that OnFinding has not been given yet.
	unreported []*reuse
}

// staleSpace is in the state of an address space that has lost pinned pages.
type staleSpace struct {
	dropped ledger.Index // pinned pages that the process has lost, and not used again
	drops   map[*ledger.Piece]*ledger.Drop
	pieces  map[*ledger.Buffer][]*ledger.Piece
	reused  spans.Map[*reuse]
}

// stale is in the state of a buffer for which the rule has fired.
type stale struct{}

// A reuse is a stale pin that a new registration may still turn into a note.
type reuse struct {
	process *ledger.Process
	time    time.Duration
	buffer  *ledger.Buffer
	drop    *ledger.Drop
	finding *findings.Entry
	excused bool
}

func init() { register(report.RuleStalePin, newStalePin) }

func newStalePin(l *ledger.Ledger, out findings.Sink) hooks {
	s := &stalePin{ledger: l, out: out}
	return hooks{on: ledger.Hooks{
		Dropped: s.watch,
		Touched: func(p *ledger.Process, r trace.Range, head trace.Header, stack *trace.Stack) {
			if space := ledger.Find[staleSpace](&p.State); space != nil && len(space.drops) > 0 {
				s.checkReuse(p, space, r, head, stack)
			}
		},
		Event: func(event trace.Event, b *ledger.Buffer) {
			if e, ok := event.(*trace.Buffer); ok && b != nil && e.Backing == trace.BackingPinned {
				s.checkRegisteredAgain(b, e.Header)
			}
		},
		Deregistered: func(b *ledger.Buffer) {
			if space := ledger.Find[staleSpace](&b.Process.State); space != nil {
				space.forget(b)
			}
		},
		SpaceEnding: func(p *ledger.Process, _ time.Duration) { s.notify(func(r *reuse) bool { return r.process == p }) },
		Woken:       func() { s.notify(func(r *reuse) bool { return l.Now-r.time >= reuseGrace }) },
	}}
}

// watch notes the pinned pages in a range that the process has lost.
func (s *stalePin) watch(p *ledger.Process, pages trace.Range, d *ledger.Drop) {
	for n := range p.Buffers.Within(pages) {
		b := n.Buffer
		if !b.PinnedNow() || ledger.Find[stale](&b.State) != nil {
			continue
		}
		space, lost := ledger.Ensure[staleSpace](&p.State), s.ledger.Pages(n.Range).Intersect(pages)
		switch {
		case slices.ContainsFunc(space.pieces[b], func(old *ledger.Piece) bool { return ledger.Covers(old.Range, lost) }):
		case len(space.pieces[b]) >= maxDropped:
			s.ledger.Warn(droppedWarning)
		default:
			space.add(b, lost, d)
		}
	}
}

func (s *staleSpace) add(b *ledger.Buffer, lost trace.Range, d *ledger.Drop) {
	if s.drops == nil {
		s.drops, s.pieces = map[*ledger.Piece]*ledger.Drop{}, map[*ledger.Buffer][]*ledger.Piece{}
	}
	n := s.dropped.Insert(b, lost)
	s.drops[n], s.pieces[b] = d, append(s.pieces[b], n)
}

func (s *staleSpace) forget(b *ledger.Buffer) {
	for _, n := range s.pieces[b] {
		s.dropped.Remove(n)
		delete(s.drops, n)
	}
	delete(s.pieces, b)
}

// takeStale yields the dropped pieces in r, one for each buffer, and stops watching those buffers.
func (s *staleSpace) takeStale(r trace.Range) iter.Seq2[*ledger.Piece, *ledger.Drop] {
	return func(yield func(*ledger.Piece, *ledger.Drop) bool) {
		for n := s.dropped.First(r); n != nil; n = s.dropped.First(r) {
			d := s.drops[n]
			ledger.Ensure[stale](&n.Buffer.State)
			s.forget(n.Buffer)
			if !yield(n, d) {
				return
			}
		}
	}
}

// checkReuse takes a touch of r, by the CPU or by a populate.
func (s *stalePin) checkReuse(p *ledger.Process, space *staleSpace, r trace.Range, head trace.Header, stack *trace.Stack) {
	for n, d := range space.takeStale(r) {
		place := within(stack)
		if head.TID != d.TID {
			place = where(p, stack, head.TID)
		}
		f := staleFiring(n.Buffer, d, head, "was used again"+place+"; the device still has the old pages")
		if n.Buffer.ID.Kind.IsQueue() {
			s.out.Fire(f)
		} else if found := s.out.Record(f); found != nil {
			used := &reuse{process: p, time: head.Time, buffer: n.Buffer, drop: d, finding: found}
			space.reused.Set(n.Range, used)
			if s.out.Notifies() {
				s.unreported = append(s.unreported, used)
				s.ledger.WakeAt(used.time + reuseGrace)
			}
		}
	}
}

// checkRegisteredAgain takes a new pinned buffer, which is what a registration
// cache makes once it has noticed that the old pages are gone.
func (s *stalePin) checkRegisteredAgain(b *ledger.Buffer, head trace.Header) {
	space := ledger.Find[staleSpace](&b.Process.State)
	if space == nil {
		return
	}
	excuse := func(old *ledger.Buffer, d *ledger.Drop) {
		f := staleFiring(old, d, head, "was registered anew as "+introduce(b))
		if !old.ID.Kind.IsQueue() {
			f.Severity, f.Fix = report.SeverityNote, fixStaleNote
		}
		s.out.Fire(f)
	}
	pages := s.ledger.Pages(b.Range)
	for span := range space.reused.Within(pages) {
		if used := span.Value; !used.excused {
			used.excused = true
			used.finding.Count--
			excuse(used.buffer, used.drop)
		}
	}
	space.reused.Delete(pages)
	for n, d := range space.takeStale(pages) {
		excuse(n.Buffer, d)
	}
}

func staleFiring(b *ledger.Buffer, d *ledger.Drop, head trace.Header, outcome string) findings.Firing {
	f := findings.Firing{
		Process: b.Process, Head: trace.Header{Time: head.Time, TID: d.TID}, Buffer: b, Stack: d.Stack, Fix: fixStale,
		Message: func() string {
			return fmt.Sprintf("%s lost pinned pages to %s%s, and the address %s", introduce(b), d.How, where(b.Process, d.Stack, d.TID), outcome)
		},
	}
	if b.ID.Kind.IsQueue() {
		f.Severity, f.Fix = report.SeverityError, fixStaleQueue
	}
	return f
}

// notify gives OnFinding the reuses that are due and were not excused.
func (s *stalePin) notify(due func(*reuse) bool) {
	s.unreported = slices.DeleteFunc(s.unreported, func(r *reuse) bool {
		switch {
		case r.excused:
		case due(r):
			s.out.Notify(report.SeverityWarning)
		default:
			s.ledger.WakeAt(r.time + reuseGrace)
			return false
		}
		return true
	})
}
