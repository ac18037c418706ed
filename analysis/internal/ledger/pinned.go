package ledger

import (
	"time"

	"qtrace/trace"
)

// setPinned takes the kernel's count of the bytes that p has pinned.
func (l *Ledger) setPinned(p *Process, bytes uint64, t time.Duration) {
	if p = p.keeper(); p.PinnedBytes == bytes {
		return
	}
	before := p.PinnedBytes
	p.PinnedBytes = bytes
	for _, hook := range l.hooks.pinnedChanged {
		hook(p, before, t)
	}
}

// notePin takes what a pin says of its process, and keeps one that failed for its call.
func (l *Ledger) notePin(p *Process, e *trace.Pin) {
	l.setPinned(p, e.PinnedBytes, e.Time)
	p.MemlockLimit = e.MemlockLimit
	if e.Errno == 0 {
		return
	}
	if p.failedPins == nil || len(p.failedPins) >= maxPinningThreads {
		p.failedPins = map[int]*trace.Pin{}
	}
	p.failedPins[e.TID] = e
}

// RefusedByMemlock reports whether the memlock limit made a pin fail. e may be nil.
//
// It follows ib_umem_get: a limit of 0 is EPERM, and a request past any other
// is ENOMEM. Pages count each time that they are pinned.
func (l *Ledger) RefusedByMemlock(e *trace.Pin) bool {
	if e == nil {
		return false
	}
	return e.Errno == ErrPermission && e.MemlockLimit == 0 ||
		e.Errno == ErrNoMemory && e.MemlockLimit != trace.Unlimited && e.PinnedBytes+l.Pages(e.Range).Bytes() > e.MemlockLimit
}
