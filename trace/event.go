package trace

import (
	"time"

	"qtrace/internal/fields"
)

// An Event is a pointer to one of the structs of this package that embed
// [Header]. A producer may reuse a [*Fault] once its consumer has returned.
// Every other event, and every [*Stack], is immutable and may be kept.
type Event interface {
	Head() *Header
}

// Header says when an event happened and to whom. Ids are those of the
// tracer's PID namespace, and 0 where the event concerns no process or thread.
type Header struct {
	Time time.Duration // since [Start.Wall]
	PID  int
	TID  int
}

// Head returns h.
func (h *Header) Head() *Header { return h }

// Range is the addresses from Start up to, and without, End.
type Range struct {
	Start, End uint64
}

// Bytes returns the length of r.
func (r Range) Bytes() uint64 { return r.End - r.Start }

// Empty reports whether r holds no address.
func (r Range) Empty() bool { return r.End <= r.Start }

// Contains reports whether address lies in r.
func (r Range) Contains(address uint64) bool { return r.Start <= address && address < r.End }

// Intersect returns the addresses that are in both ranges.
func (r Range) Intersect(other Range) Range {
	both := Range{max(r.Start, other.Start), min(r.End, other.End)}
	if both.Empty() {
		return Range{}
	}
	return both
}

// Pages widens r to whole pages.
func (r Range) Pages(pageSize uint64) Range {
	return Range{r.Start &^ (pageSize - 1), (r.End + pageSize - 1) &^ (pageSize - 1)}
}

func (r Range) describe(l *fields.List) {
	l.Address("address", r.Start)
	l.Count("bytes", r.Bytes())
}
