package ledger

import (
	"slices"
	"time"

	"qtrace/report"
	"qtrace/trace"
)

// Scope answers what a report keeps.
type Scope report.Scope

func keeps[T comparable](kept []T, value T) bool {
	return len(kept) == 0 || slices.Contains(kept, value)
}

// HasKind reports whether buffers of this kind are kept.
func (s *Scope) HasKind(kind trace.Kind) bool { return keeps(s.Kinds, kind) }

// HasDevice reports whether what belongs to this device is kept.
func (s *Scope) HasDevice(name string) bool {
	return len(s.Devices) == 0 || (*report.Scope)(s).HasDevice(name)
}

// HasBuffer reports whether b is kept, by its kind and its device. For nil it answers for unnamed memory.
func (s *Scope) HasBuffer(b *Buffer) bool {
	return s.HasKind(b.Kind()) && (len(s.Devices) == 0 || b != nil && s.HasDevice(b.ID.Device))
}

func (s *Scope) hasVerb(verb trace.Verb) bool { return keeps(s.Verbs, verb) }

// HasPID reports whether this process is kept, as far as its id goes.
func (s *Scope) HasPID(pid int) bool { return keeps(s.PIDs, pid) }

func (s *Scope) isPast(t time.Duration) bool { return s.To > 0 && t > s.To }

// HasTime reports whether what happens at t is kept.
func (s *Scope) HasTime(t time.Duration) bool { return (s.From <= 0 || t >= s.From) && !s.isPast(t) }

// Counts reports whether what p did at time t goes into the report.
func (l *Ledger) Counts(p *Process, t time.Duration) bool { return p.Shown && l.Scope.HasTime(t) }
