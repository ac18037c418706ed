package analysis

import (
	"fmt"
	"slices"
	"time"

	"qtrace/trace"
)

const (
	fixStale      = "deregister before the memory is freed or dropped; a registration cache must be told of munmap, brk, mremap and madvise"
	fixStaleQueue = "destroy the queue before its memory is freed or dropped"
	fixStaleNote  = "nothing, if the old registration is never used again; deregister it to free the pages that it holds"

	// reuseGrace is how long OnFinding waits to see whether a reused address is registered anew.
	reuseGrace = time.Second
)

// A drop is a call that took pages from a process.
type drop struct {
	trace.Header
	how   string
	stack *trace.Stack
}

// A reuse is a stale pin that a new registration may yet turn into a note.
type reuse struct {
	process *process
	time    time.Duration
	buffer  *buffer
	drop    *drop
	finding *finding
	excused bool
}

// dropPins starts to watch the pinned pages in a range that the process has lost.
func (a *Analyzer) dropPins(p *process, pages trace.Range, d *drop) {
	for n := range p.buffers.within(pages) {
		b := n.buffer
		lost := a.pages(n.Range).Intersect(pages)
		switch {
		case !b.pinnedNow() || b.stale || slices.ContainsFunc(b.dropped, func(old *piece) bool { return covers(old.Range, lost) }):
		case len(b.dropped) >= maxDropped:
			a.session.warnings.add(droppedLimit)
		default:
			watched := p.dropped.insert(b, lost)
			watched.drop = d
			b.dropped = append(b.dropped, watched)
		}
	}
}

func (b *buffer) forgetDrops() {
	for _, n := range b.dropped {
		b.process.dropped.remove(n)
	}
	b.dropped = nil
}

// nextStale returns a dropped piece in r, whose buffer is then watched no longer.
func (s *space) nextStale(r trace.Range) *piece {
	n := s.dropped.first(r)
	if n != nil {
		n.buffer.stale = true
		n.buffer.forgetDrops()
	}
	return n
}

// checkReuse takes a touch of r, by the CPU or by a populate.
func (a *Analyzer) checkReuse(p *process, r trace.Range, head trace.Header, stack *trace.Stack) {
	for n := p.nextStale(r); n != nil; n = p.nextStale(r) {
		where := within(stack)
		if head.TID != n.drop.TID {
			where = p.where(stack, head.TID)
		}
		f := staleFiring(n.buffer, n.drop, head, "was used again"+where+"; the device still has the old pages")
		if n.buffer.id.Kind.IsQueue() {
			a.fire(&a.findings, f)
		} else if found := a.record(&a.findings, f); found != nil {
			used := &reuse{process: p, time: head.Time, buffer: n.buffer, drop: n.drop, finding: found}
			p.reused.Set(n.Range, used)
			a.settleReuses(func(old *reuse) bool { return head.Time-old.time >= reuseGrace })
			if a.options.OnFinding != nil {
				a.reuses = append(a.reuses, used)
			}
		}
	}
}

// checkRegisteredAnew takes a new pinned buffer, which is what a registration
// cache makes once it has noticed that the old pages are gone.
func (a *Analyzer) checkRegisteredAnew(b *buffer, head trace.Header) {
	p, pages := b.process, a.pages(b.Range)
	excuse := func(old *buffer, d *drop) {
		f := staleFiring(old, d, head, "was registered anew as "+b.introduce())
		if !old.id.Kind.IsQueue() {
			f.severity, f.fix = SeverityNote, fixStaleNote
		}
		a.fire(&a.findings, f)
	}
	for span := range p.reused.Within(pages) {
		if used := span.Value; !used.excused {
			used.excused = true
			used.finding.Count--
			excuse(used.buffer, used.drop)
		}
	}
	p.reused.Delete(pages)
	for n := p.nextStale(pages); n != nil; n = p.nextStale(pages) {
		excuse(n.buffer, n.drop)
	}
}

func staleFiring(b *buffer, d *drop, head trace.Header, outcome string) firing {
	f := firing{
		rule: RuleStalePin, process: b.process, head: trace.Header{Time: head.Time, TID: d.TID}, buffer: b, stack: d.stack, fix: fixStale,
		message: func() string {
			return fmt.Sprintf("%s lost pinned pages to %s%s, and the address %s", b.introduce(), d.how, b.process.where(d.stack, d.TID), outcome)
		},
	}
	if b.id.Kind.IsQueue() {
		f.severity, f.fix = SeverityError, fixStaleQueue
	}
	return f
}

// settleReuses tells OnFinding of the reuses that are due and were not excused.
func (a *Analyzer) settleReuses(due func(*reuse) bool) {
	a.reuses = slices.DeleteFunc(a.reuses, func(r *reuse) bool {
		if r.excused || !due(r) {
			return r.excused
		}
		a.tell(RuleStalePin, SeverityWarning)
		return true
	})
}
