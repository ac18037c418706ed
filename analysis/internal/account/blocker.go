package account

import (
	"slices"
	"time"

	"qtrace/analysis/internal/ledger"
	"qtrace/report"
	"qtrace/trace"
)

const (
	maxHolders = 128
	maxWaiters = 512
	// minHold is how long a call without a stack must last to be remembered as a holder.
	minHold = 20 * time.Microsecond
)

// A blocker is the best that is known so far of who kept one thread waiting.
type blocker struct {
	report.Blocker
	begin, end time.Duration // of the wait
	waiter     int
	holder     int // as the kernel named it, or 0
	score      time.Duration
}

// A holder is a span that may have held a lock of its address space.
type holder struct {
	span
	tid  int
	name string
}

// locks pairs the waits of one address space with their holders. Either can be
// reported first: a fork frees the lock well before it returns.
type locks struct {
	holders []holder
	waiters []*blocker
}

func mayHoldLock(t *timed) bool {
	if t.what == trace.ActivityFault {
		return t.length() >= trace.LongDelay && !t.concurrent
	}
	return t.length() >= minHold || t.stack != nil
}

// pairLocks gives t its blocker if it waited for a lock, and makes it the blocker of those that waited for it.
func pairLocks(p *ledger.Process, t *timed) {
	l := ledger.Ensure[locks](&p.State)
	h := holder{t.span, t.tid, p.ThreadName(t.tid)}
	for _, b := range slices.Backward(l.waiters) {
		if b.end < t.begin-time.Second { // they come roughly in order
			break
		}
		b.consider(&h)
	}
	if t.why.Reason == trace.ReasonLock {
		t.blocker = &blocker{
			Blocker: report.Blocker{TID: t.delay.Holder, Thread: t.delay.HolderComm},
			begin:   t.begin, end: t.end, waiter: t.tid, holder: t.delay.Holder,
		}
		for i := range l.holders {
			t.blocker.consider(&l.holders[i])
		}
		l.waiters = keepRecent(l.waiters, t.blocker, maxWaiters)
	}
	l.holders = keepRecent(l.holders, h, maxHolders)
}

func keepRecent[T any](list []T, latest T, limit int) []T {
	if len(list) >= limit {
		list = slices.Delete(list, 0, limit/4)
	}
	return append(list, latest)
}

// consider takes h if it explains more of the wait than any before it.
func (b *blocker) consider(h *holder) {
	score := h.overlap(b.begin, b.end)
	switch {
	case h.tid == b.waiter, b.holder != 0 && h.tid != b.holder:
		return
	case b.holder != 0:
	case h.why.Reason == trace.ReasonLock, score < (b.end-b.begin)/10: // a fellow waiter, or a passer-by
		return
	case h.what == trace.ActivityFault: // it holds a lock only for reading
		score /= 4
	}
	if score > b.score {
		b.score, b.Blocker = score, report.Blocker{TID: h.tid, Thread: h.name, What: h.what, CallSite: h.stack.CallSite()}
	}
}
