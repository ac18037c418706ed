package alloc

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// tracker is shared by the whole process, as the advice is.
var tracker = forkTracker{counts: newCounts()}

// forkTracker keeps a page MADV_DONTFORK exactly while some span that touches
// it is held. It counts in base pages. It looks up the page size only after
// the kernel has refused to split a huge page, so other memory never pays for
// that.
type forkTracker struct {
	mu     sync.Mutex
	counts counts
	pieces []span // reused by changeCounts
}

// hold adds a reference to each page of s, or fails and changes nothing.
func (t *forkTracker) hold(s span) error { return t.changeCounts(s, +1, t.dontFork, t.doFork) }

// release drops a reference to each page of s, or fails and changes nothing.
func (t *forkTracker) release(s span) error { return t.changeCounts(s, -1, t.doFork, t.dontFork) }

// changeCounts changes the counts of s by one, and advises the pieces that leave or
// reach zero. The counts change first, because doFork consults them.
func (t *forkTracker) changeCounts(s span, delta int, advise, undo func(span) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pieces = t.pieces[:0]
	t.counts.each(s, func(r run) {
		if r.count == 0 || r.count+delta == 0 {
			t.pieces = append(t.pieces, r.span)
		}
	})
	t.counts.add(s, delta)
	for i, piece := range t.pieces {
		err := advise(piece)
		if err == nil {
			continue
		}
		err = explainAdvice(err)
		t.counts.add(s, -delta)
		// The failed piece is undone too: the kernel advises one mapping after
		// another and keeps what it has done. Going backwards passes only
		// through states that the map count has already allowed.
		for _, done := range slices.Backward(t.pieces[:i+1]) {
			if undoErr := undo(done); undoErr != nil && !errors.Is(undoErr, unix.ENOMEM) {
				err = errors.Join(err, fmt.Errorf("roll back: %w", undoErr))
			}
		}
		return err
	}
	return nil
}

func (t *forkTracker) dontFork(s span) error {
	err := madvise(s, unix.MADV_DONTFORK)
	if errors.Is(err, unix.EINVAL) {
		if first, last := endPages(s); first.start < s.start || last.end > s.end {
			return madvise(span{first.start, last.end}, unix.MADV_DONTFORK)
		}
	}
	return err
}

func (t *forkTracker) doFork(s span) error {
	err := madvise(s, unix.MADV_DOFORK)
	if errors.Is(err, unix.EINVAL) {
		// A huge page at either end is released only if nothing else holds it.
		first, last := endPages(s)
		whole := span{first.start, last.end}
		if t.counts.highest(first) > 0 {
			whole.start = first.end
		}
		if t.counts.highest(last) > 0 {
			whole.end = last.start
		}
		if whole.empty() {
			return nil
		}
		if whole != s {
			s = whole
			err = madvise(s, unix.MADV_DOFORK)
		}
		if errors.Is(err, unix.EINVAL) {
			return doForkAroundHugePages(whole, err)
		}
	}
	if errors.Is(err, unix.ENOMEM) {
		return refusedSplit(s)
	}
	return err
}

// refusedSplit tells apart the two meanings of ENOMEM from MADV_DOFORK. After a hole everything around
// it has been advised. But Linux 5.10 also says so at the map count, and then an end of s has not.
func refusedSplit(s span) error {
	for _, start := range []uintptr{s.start, s.end - uintptr(pageSize)} {
		if !isMapped(start) {
			continue
		}
		if err := madvise(span{start, start + uintptr(pageSize)}, unix.MADV_DOFORK); errors.Is(err, unix.ENOMEM) {
			return err
		}
	}
	return nil
}

// doForkAroundHugePages is for Linux 7.3, which refuses MADV_DOFORK on huge pages and
// stops there. They stay DONTFORK until they are unmapped, which is no failure of the release.
func doForkAroundHugePages(s span, refusal error) error {
	huge := hugeMappings(s)
	if len(huge) == 0 {
		return refusal
	}
	for _, next := range append(huge, span{s.end, s.end}) {
		if before := (span{s.start, next.start}); before.start < before.end {
			if err := madvise(before, unix.MADV_DOFORK); err != nil && !errors.Is(err, unix.ENOMEM) {
				return err
			}
		}
		s.start = next.end
	}
	return nil
}

// unmap unmaps mem and drops the caller's reference to it, if held is not
// empty. It refuses while there are others: they would outlive the mapping and
// make the next one at that address seem protected.
func (t *forkTracker) unmap(mem []byte, held span) error {
	own := 1
	if held.empty() {
		own = 0
	}
	t.mu.Lock()
	busy := t.counts.highest(spanOf(mem)) > own
	if !busy {
		t.counts.add(held, -1)
	}
	t.mu.Unlock()
	if busy {
		return fmt.Errorf("%w: release the guards and adopted buffers within it first", ErrBusy)
	}

	err := munmap(mem)
	if err != nil {
		t.mu.Lock()
		t.counts.add(held, +1)
		t.mu.Unlock()
		return explainMapping(err)
	}
	return nil
}
