package warm

import (
	"slices"
	"sync"

	"qtrace/internal/pretouch"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// A run is neighbouring cold pages in one state.
type run struct {
	trace.Range
	state kernel.PageState
	huge  bool // they are in an entry above the lowest level
}

// A pass is one visit's work on one buffer.
type pass struct {
	*visit
	buffer *buffer
	event  trace.Warm
	node   func() int
}

// warm emits a Warm if the buffer has cold pages. fork is nil unless it is the occasion.
func (v *visit) warm(b *buffer, fork *trace.Process) {
	if v.keepUp(); b.ended {
		return
	}
	began := v.Now()
	s := pass{visit: v, buffer: b, event: trace.Warm{ID: b.ID}, node: sync.OnceValue(func() int { return v.node(b) })}
	for _, cold := range v.coldRuns(b.pages) {
		for rest := cold.Range; !rest.Empty() && !b.ended; v.keepUp() {
			rest.Start = s.step(rest)
		}
	}
	// The page tables of a process that has ended say nothing.
	if s.event.Warmed == 0 && (len(s.event.Left) == 0 || b.ended || v.isGone()) {
		return
	}
	if b.ended || v.isGone() {
		s.event.Left = nil
	}
	e := &s.event
	e.Time, e.PID = v.Now(), v.process.pid
	e.Duration = e.Time - began
	if e.AfterFork = fork != nil && (b.Found || b.Time < fork.Time); e.AfterFork {
		e.Delay = max(0, e.Time-fork.Time)
	} else if !b.Found {
		e.Delay = max(0, e.Time-b.Time)
	}
	v.Emit(new(s.event))
}

func (v *visit) coldRuns(r trace.Range) (runs []run) {
	add := func(next run) {
		if last := len(runs) - 1; last >= 0 && runs[last].End == next.Start && runs[last].state == next.state && runs[last].huge == next.huge {
			runs[last].End = next.End
		} else if !next.Empty() {
			runs = append(runs, next)
		}
	}
	v.Kernel.PageTable(v.facts.Pgd).Walk(r, func(part trace.Range, entry kernel.Entry, huge bool) {
		state := entry.State()
		if state == kernel.PageWritable {
			return
		}
		huge = huge && isResident(state)
		for done := range v.forecast.Within(part) {
			add(run{trace.Range{Start: part.Start, End: done.Start}, state, huge})
			part.Start = done.End
		}
		add(run{part, state, huge})
	})
	return runs
}

// leave counts pages as left cold, and returns their end.
func (s *pass) leave(r trace.Range, reason trace.ColdReason) uint64 {
	at := slices.IndexFunc(s.event.Left, func(left trace.ColdPages) bool { return left.Reason == reason })
	if at < 0 {
		at, s.event.Left = len(s.event.Left), append(s.event.Left, trace.ColdPages{Reason: reason})
	}
	s.event.Left[at].Pages += r.Bytes() / kernel.PageSize
	return r.End
}

// step warms or leaves some pages at the start of rest, and returns their end. It reads the mapping
// and the page table anew, so that the process has next to no time to change them before the call.
func (s *pass) step(rest trace.Range) uint64 {
	if isUnsplit(s.buffer.Buffer) && len(s.Kinds) == 0 {
		return s.leave(rest, trace.ColdUnsplit)
	}
	if s.stopped != nil {
		return s.leave(rest, *s.stopped)
	}
	region, ok := s.region(rest.Start)
	if !ok {
		return s.leave(rest, *s.stopped)
	}
	rest = rest.Intersect(region.Range)
	if reason, forbidden := forbidsRegion(region); forbidden {
		return s.leave(rest, reason)
	}
	rest, pinned := s.process.pins.first(rest)
	window := trace.Range{Start: rest.Start, End: min(rest.End, rest.Start+pretouch.BatchBytes)}
	runs := s.coldRuns(window)
	if len(runs) == 0 {
		return window.End
	}
	batch := runs[0]
	if reason, forbidden := forbidsPage(batch.state, region, pinned, s.spaces.KeepsPinnedPages); forbidden {
		return s.leave(batch.Range, reason)
	}
	if _, ifPinned := forbidsPage(batch.state, region, true, s.spaces.KeepsPinnedPages); ifPinned && s.unlisted {
		return s.leave(batch.Range, trace.ColdUnlisted)
	}

	room, limit := s.MaxBytes-min(s.MaxBytes, s.spent), trace.ColdMaxBytes
	if !pinned { // a pinned page is only made writable
		if spare := s.memoryToSpare(); spare < room {
			room, limit = spare, trace.ColdMemory
		}
	}
	reach, isHuge := s.reach(&batch, region)
	if !isHuge {
		batch.End = batch.Start + min(batch.Bytes(), room&^(kernel.PageSize-1))
		reach = batch.Range
	}
	if batch.Empty() || reach.Bytes() > room {
		return s.leave(trace.Range{Start: batch.Start, End: rest.End}, limit)
	}
	if s.DryRun {
		s.forecast.Set(reach, struct{}{})
		s.count(reach.Intersect(s.buffer.pages).Bytes(), reach.Bytes()*oneUnless(pinned))
		return batch.End
	}
	return s.take(batch.Range, reach)
}

// reach returns the huge page that the first fault of a batch may bring in or make writable, if there is
// one. It shortens the batch so that no other is involved.
func (s *pass) reach(batch *run, region kernel.Region) (block trace.Range, isHuge bool) {
	sizes := s.huge.in(region)
	if batch.huge && region.HugePage == 0 {
		sizes = []uint64{kernel.PageSize * kernel.PageSize / 8} // what one table of the lowest level covers
	} else if isResident(batch.state) && !batch.huge {
		return block, false
	}
	for _, size := range sizes {
		start := batch.Start &^ (size - 1)
		block = trace.Range{Start: start, End: start + size}
		batch.End = min(batch.End, block.End)
		if runs := s.coldRuns(block); block.Intersect(region.Range) == block && len(runs) == 1 && runs[0].Range == block {
			return block, true
		}
	}
	return block, false
}

// take touches a batch, and counts what the page tables then show in all that this may have reached.
func (s *pass) take(batch, reach trace.Range) uint64 {
	node, before := s.node(), s.entries(reach)
	if s.isGone() {
		s.stopped = new(trace.ColdFailed)
		return batch.Start
	}
	s.touch(batch, node)
	var warmed, added uint64
	end := batch.End
	for i, now := range s.entries(reach) {
		address, was := reach.Start+uint64(i)*kernel.PageSize, before[i]
		if now.State() != kernel.PageWritable && batch.Contains(address) {
			end = min(end, address)
		}
		if now.State() != kernel.PageWritable || was.State() == kernel.PageWritable {
			continue
		}
		warmed += kernel.PageSize * oneUnless(!s.buffer.pages.Contains(address))
		added += kernel.PageSize * oneUnless(was.State() == kernel.PageHinting || was.Page() == now.Page())
	}
	s.count(warmed, added)
	// The kernel stops at a page that it cannot fault in, such as a guard page. Each step must make progress.
	if end == batch.Start && s.stopped == nil {
		return s.leave(trace.Range{Start: end, End: end + kernel.PageSize}, trace.ColdFailed)
	}
	return end
}

// entries has one for each page.
func (v *visit) entries(r trace.Range) []kernel.Entry {
	entries := make([]kernel.Entry, r.Bytes()/kernel.PageSize)
	v.Kernel.PageTable(v.facts.Pgd).Walk(r, func(part trace.Range, entry kernel.Entry, _ bool) {
		for address := part.Start; address < part.End; address += kernel.PageSize {
			entries[(address-r.Start)/kernel.PageSize] = entry
			if entry.Page() != 0 {
				entry += kernel.Entry(kernel.PageSize)
			}
		}
	})
	return entries
}

// count takes bytes of the buffer that became writable, and bytes of new memory.
func (s *pass) count(warmed, added uint64) {
	s.event.Warmed += warmed / kernel.PageSize
	s.event.Added += added
	s.sinceRead += added
	s.charge(s.process, s.buffer, warmed, added)
}

func oneUnless(condition bool) uint64 {
	if condition {
		return 0
	}
	return 1
}
