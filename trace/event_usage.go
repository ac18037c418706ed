package trace

import "qtrace/internal/fields"

// Usage is the state of a live process, read when a trace finds it and again
// when the trace ends.
type Usage struct {
	Header
	MapCount     int
	PinnedBytes  uint64
	MemlockLimit uint64 // bytes, or [Unlimited]
	ForkSafe     bool   // RDMAV_FORK_SAFE or IBV_FORK_SAFE is on in its environment
	PeakBytes    uint64 // as in [Exit], so far
}

// Unlimited is the memlock limit of a process that has none.
const Unlimited = ^uint64(0)

func (e *Usage) describe(l *fields.List) string {
	l.Number("map_count", e.MapCount)
	l.Count("pinned_bytes", e.PinnedBytes)
	l.Count("memlock_limit", e.MemlockLimit)
	l.Flag("fork_safe", e.ForkSafe)
	l.Count("peak_bytes", e.PeakBytes)
	return "usage"
}

func (e *Usage) code(c *codec) {
	integers(c, &e.MapCount)
	integers(c, &e.PinnedBytes, &e.MemlockLimit)
	c.flags(&e.ForkSafe)
	c.endOfFormat1()
	integers(c, &e.PeakBytes)
}
