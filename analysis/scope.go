package analysis

import (
	"slices"
	"time"

	"qtrace/trace"
)

// scope answers what [Options] keep.
type scope Scope

func newScope(options Options) scope {
	return scope{
		Kinds: listOf(options.Kinds), Verbs: listOf(options.Verbs), PIDs: listOf(options.PIDs),
		From: options.From, To: options.To,
	}
}

// listOf returns a copy that is never nil, so that its JSON is never null.
func listOf[T any](values []T) []T { return append(make([]T, 0, len(values)), values...) }

func keeps[T comparable](kept []T, value T) bool {
	return len(kept) == 0 || slices.Contains(kept, value)
}

func (s *scope) hasKind(kind trace.Kind) bool { return keeps(s.Kinds, kind) }
func (s *scope) hasVerb(verb trace.Verb) bool { return keeps(s.Verbs, verb) }
func (s *scope) hasPID(pid int) bool          { return keeps(s.PIDs, pid) }
func (s *scope) isPast(t time.Duration) bool  { return s.To > 0 && t > s.To }

func (s *scope) hasTime(t time.Duration) bool { return (s.From <= 0 || t >= s.From) && !s.isPast(t) }

// counts reports whether what p did at time t goes into the report.
func (a *Analyzer) counts(p *process, t time.Duration) bool { return p.shown && a.scope.hasTime(t) }
