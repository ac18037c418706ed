package snapshot

import (
	"qtrace/internal/spans"
	"qtrace/trace"
)

// The part of [compact] that is about addresses.

type set = spans.Map[struct{}]

// A layer is one thing that can be true of an address, apart from the others.
type layer uint8

const (
	mapped layer = iota
	dontFork
	wipeOnFork
	layers
)

type addresses struct {
	// First pass: what has advice about fork, and whether the last mremap took some away.
	advised, wiped set
	lifted         bool

	// Second pass: where later events undo each layer, where they leave an orphan,
	// and the source of a Move that is kept, whose Unmap comes next.
	undone   [layers]set
	orphaned set
	moved    trace.Range

	// Third pass: what the events that are kept have set up, and not undone.
	inEffect [layers]set
	buffers  set // where any buffer that is kept has lain
	held     set // what those have not lost to an Unmap
	pinned   set // what those have not lost in any way
	lifting  set // what of held an mremap has taken, until its Move
	unpinned set // announced, and not yet seen to be pinned
}

func (c *compaction) pages(r trace.Range) trace.Range { return r.Pages(c.pageSize) }

func covers(s *set, r trace.Range) bool {
	for span := range s.Within(r) {
		if span.Start > r.Start {
			break
		}
		r.Start = span.End
	}
	return r.Empty()
}

// take removes r from a set, and reports whether any of it was there.
func take(s *set, r trace.Range) bool {
	had := s.Overlaps(r)
	s.Delete(r)
	return had
}

// layerOf returns the layer that an advice is about, or mapped, and whether it sets that or undoes it.
func layerOf(advice trace.Advice) (l layer, sets bool) {
	switch advice {
	case trace.AdviceDontFork, trace.AdviceDoFork:
		return dontFork, advice == trace.AdviceDontFork
	case trace.AdviceWipeOnFork, trace.AdviceKeepOnFork:
		return wipeOnFork, advice == trace.AdviceWipeOnFork
	}
	return mapped, false
}

func discards(advice trace.Advice) bool {
	return advice == trace.AdviceDontNeed || advice == trace.AdviceDontNeedLocked || advice == trace.AdviceRemove || advice == trace.AdviceGuardInstall
}

// noteAdvice is the first pass. It may find advice where there is none, which only keeps more.
func (c *compaction) noteAdvice(e *entry, s *sweep) {
	e.onAdvice, e.isNewest = false, false
	switch event := e.event.(type) {
	case *trace.Process:
		if e.before != nil {
			s.wiped = c.sweepOf(e.before).wiped.Clone()
		}
	case *trace.Buffer:
		c.ranges[event.ID] = event.Range
	case *trace.Release:
		e.onAdvice = s.advised.Overlaps(c.pages(c.ranges[event.ID]))
	case *trace.Pin:
		e.onAdvice = event.Errno != 0 && s.advised.Overlaps(c.pages(event.Range))
	case *trace.Map:
		before := trace.Range{Start: event.Start - 1, End: event.Start}
		if event.DontFork || event.Extends && s.advised.Overlaps(before) {
			s.advised.Set(c.pages(event.Range), struct{}{})
		}
		if event.WipeOnFork || event.Extends && s.wiped.Overlaps(before) {
			s.wiped.Set(c.pages(event.Range), struct{}{})
		}
	case *trace.Unmap:
		advised, wiped := take(&s.advised, c.pages(event.Range)), take(&s.wiped, c.pages(event.Range))
		s.lifted = event.Call == trace.CallMremap && (s.lifted || advised || wiped)
	case *trace.Move:
		if e.onAdvice, s.lifted = s.lifted, false; e.onAdvice {
			s.advised.Set(c.pages(event.To), struct{}{})
			if event.Kept {
				s.advised.Set(c.pages(event.From), struct{}{})
			}
		}
	case *trace.Advise:
		l, sets := layerOf(event.Advice)
		switch advice := [layers]*set{dontFork: &s.advised, wipeOnFork: &s.wiped}[l]; {
		case sets:
			advice.Set(c.pages(event.Range), struct{}{})
		case advice != nil && event.Errno == 0:
			advice.Delete(c.pages(event.Range))
		}
	}
}

// see says that something which is kept depends on the present state of some pages.
func (a *addresses) see(pages trace.Range) {
	for l := range layers {
		a.undone[l].Delete(pages)
	}
}

func (a *addresses) seeAll() { a.undone, a.orphaned = [layers]set{}, set{} }

// leavesOrphan reports whether DONTFORK pages that lose their buffer now stay so, and are not left by a later buffer too.
func (a *addresses) leavesOrphan(pages trace.Range) bool {
	if covers(&a.undone[dontFork], pages) || covers(&a.orphaned, pages) {
		return false
	}
	a.orphaned.Set(pages, struct{}{})
	return true
}

// backOverMemory is the second pass. For events that only describe, it sets isNewest.
func (c *compaction) backOverMemory(e *entry, s *sweep) bool {
	switch event := e.event.(type) {
	case *trace.Map:
		last := event.MapCount > 0 && c.isLast(e, fact{about: aboutMapCount})
		return !covers(&s.undone[mapped], c.pages(event.Range)) || last
	case *trace.Unmap:
		if pages := c.pages(event.Range); event.Call == trace.CallMremap && pages == s.moved {
			s.see(pages)
			s.moved = trace.Range{}
		} else {
			for l := range layers {
				s.undone[l].Set(pages, struct{}{})
			}
		}
	case *trace.Move:
		if e.onAdvice && (event.Kept || !covers(&s.undone[mapped], c.pages(event.To))) {
			s.moved = c.pages(event.From)
			return true
		}
	case *trace.Advise:
		return c.backOverAdvice(e, event, s)
	case *trace.Pin:
		last := c.isLast(e, fact{about: aboutPin}) // it tells how much is pinned
		return e.onAdvice && s.leavesOrphan(c.pages(event.Range)) || last
	case *trace.Residency:
		e.isNewest = c.isLast(e, fact{about: aboutResidency, number: uint64(event.ID)})
	case *trace.Fault:
		e.isNewest = c.isLast(e, fact{about: aboutFault, number: uint64(e.on.Address), Range: trace.Range{End: e.on.Bytes}})
	case *trace.Populate:
		e.isNewest = c.isLast(e, fact{about: aboutPopulate, Range: event.Range})
	case *trace.Remap:
		e.isNewest = c.isLast(e, fact{about: aboutRemap, number: uint64(event.ID), Range: event.Range})
	case *trace.PinCheck:
		e.isNewest = c.isLast(e, fact{about: aboutPinCheck, number: uint64(event.ID), Range: event.Range, variant: event.Replaced})
	default:
		return true
	}
	return false
}

func (c *compaction) backOverAdvice(e *entry, event *trace.Advise, s *sweep) bool {
	pages, last := c.pages(event.Range), event.MapCount > 0 && c.isLast(e, fact{about: aboutMapCount})
	l, sets := layerOf(event.Advice)
	if l == mapped {
		return last
	}
	if !sets && event.Errno == 0 {
		s.undone[l].Set(pages, struct{}{})
		return last
	}
	if sets && covers(&s.undone[l], pages) {
		return last
	}
	// A call that fails may have advised a part.
	e.isNewest = c.isLast(e, fact{about: aboutAdvice, copies: s.copies, number: uint64(event.Advice)<<32 | uint64(event.Errno), Range: pages})
	return last || sets && e.isNewest
}

func (a *addresses) inheritFrom(parent *addresses) {
	a.inEffect[mapped], a.inEffect[wipeOnFork] = parent.inEffect[mapped].Clone(), parent.inEffect[wipeOnFork].Clone()
}

func (a *addresses) hold(pages trace.Range, b *trace.Buffer) {
	a.buffers.Set(pages, struct{}{})
	if b.Backing != trace.BackingOnDemand {
		a.held.Set(pages, struct{}{})
	}
	if b.Backing == trace.BackingPinned {
		a.pinned.Set(pages, struct{}{})
	}
	if b.Source == trace.SourceAnnounced {
		a.unpinned.Set(pages, struct{}{})
	}
}

// forwardOverMemory is the third pass.
func (c *compaction) forwardOverMemory(e *entry, s *sweep) {
	switch event := e.event.(type) {
	case *trace.Map:
		for l, sets := range [layers]bool{true, event.DontFork || event.Extends, event.WipeOnFork || event.Extends} {
			if e.keep && sets {
				s.inEffect[l].Set(c.pages(event.Range), struct{}{})
			}
		}
	case *trace.Unmap:
		c.forwardOverUnmap(e, event, s)
	case *trace.Move:
		// The pages of a buffer that mremap took away are not given up.
		if e.settle(take(&s.lifting, c.pages(event.From))); e.keep {
			for _, l := range [...]layer{dontFork, wipeOnFork} {
				s.inEffect[l].Set(c.pages(event.To), struct{}{})
				if event.Kept {
					s.inEffect[l].Set(c.pages(event.From), struct{}{})
				}
			}
		}
	case *trace.Advise:
		c.forwardOverAdvice(e, event, s)
	case *trace.Pin:
		e.settle(event.Errno == 0 && take(&s.unpinned, c.pages(event.Range)))
	case *trace.Residency:
		e.settle(e.isNewest && c.buffers[event.ID])
	case *trace.Fault:
		e.settle(e.isNewest && s.buffers.Overlaps(trace.Range{Start: event.Address, End: event.Address + 1}))
	case *trace.Populate:
		e.settle(e.isNewest && s.buffers.Overlaps(event.Range))
	case *trace.Remap:
		if e.settle(e.isNewest && c.buffers[event.ID]); e.keep {
			s.held.Set(c.pages(event.Range), struct{}{})
		}
	case *trace.PinCheck:
		if e.settle(e.isNewest && s.buffers.Overlaps(event.Range) && (event.ID == 0 || c.buffers[event.ID])); e.keep && !event.Replaced {
			s.pinned.Set(c.pages(event.Range), struct{}{})
		}
	}
}

func (c *compaction) forwardOverUnmap(e *entry, event *trace.Unmap, s *sweep) {
	pages := c.pages(event.Range)
	for l := range layers {
		e.settle(take(&s.inEffect[l], pages))
	}
	s.pinned.Delete(pages)
	if take(&s.held, pages) {
		if e.settle(true); event.Call == trace.CallMremap {
			s.lifting.Set(pages, struct{}{})
		}
	}
}

func (c *compaction) forwardOverAdvice(e *entry, event *trace.Advise, s *sweep) {
	pages := c.pages(event.Range)
	switch l, sets := layerOf(event.Advice); {
	case discards(event.Advice) && event.Errno == 0:
		e.settle(take(&s.pinned, pages))
	case l == mapped:
	case sets && e.keep:
		s.inEffect[l].Set(pages, struct{}{})
	case sets:
	case event.Errno == 0:
		e.settle(take(&s.inEffect[l], pages))
	default:
		e.settle(e.isNewest && s.inEffect[l].Overlaps(pages))
	}
}
