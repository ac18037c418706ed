package sections

import (
	"slices"

	"qtrace/analysis/internal/ledger"
	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

// endedOwners holds the owners of ended processes, and past a limit sums up the oldest by call site.
type endedOwners struct {
	listed []report.Owner
	sums   []report.Owner
	at     map[ownerKey]int // in sums
}

func (e *endedOwners) add(l *ledger.Ledger, o report.Owner) {
	if e.listed = append(e.listed, o); len(e.listed) <= limits.Owners {
		return
	}
	l.Warn(limits.OwnersWarning)
	oldest := &e.listed[0]
	e.listed = e.listed[1:]
	key := keyOf(oldest)
	if _, known := e.at[key]; !known && len(e.sums) >= limits.Owners {
		key = ownerKey{object: key.object}
	}
	at, known := e.at[key]
	if !known {
		if e.at == nil {
			e.at = map[ownerKey]int{}
		}
		at, e.at[key] = len(e.sums), len(e.sums)
		e.sums = append(e.sums, report.Owner{Object: key.object, CallSite: key.site, Via: key.via})
	}
	e.sums[at].Add(oldest)
	e.sums[at].Folded += max(1, oldest.Folded)
}

func (e *endedOwners) all() []report.Owner { return append(listOf(e.sums), e.listed...) }

// ownerSamples sums up the objects of all processes by the stack that created them.
type ownerSamples struct {
	list []*ownerSample
	at   map[ownerSampleKey]*ownerSample
}

type ownerSampleKey struct {
	stack  *trace.Stack
	object trace.Object
}

type ownerSample struct {
	report.OwnerSample
	via string
}

var ownerSamplesWarning = limits.Warning("past %s different stacks, profiles count objects without their stack", limits.Samples)

// of returns the sample of a stack, and the libraries through which it came.
func (s *ownerSamples) of(l *ledger.Ledger, stack *trace.Stack, object trace.Object) (_ *report.OwnerSample, via string) {
	key := ownerSampleKey{stack, object}
	if known := s.at[key]; known != nil {
		return &known.OwnerSample, known.via
	}
	if stack != nil && (l.ForgetEnded || len(s.list) >= limits.Samples) { // a trace without end makes no profile
		if !l.ForgetEnded {
			l.Warn(ownerSamplesWarning)
		}
		sample, _ := s.of(l, nil, object)
		return sample, stack.Via()
	}
	if s.at == nil {
		s.at = map[ownerSampleKey]*ownerSample{}
	}
	fresh := &ownerSample{report.OwnerSample{Stack: stack, Object: object}, stack.Via()}
	s.at[key], s.list = fresh, append(s.list, fresh)
	return &fresh.OwnerSample, fresh.via
}

func (s *ownerSamples) all() []report.OwnerSample {
	all := make([]report.OwnerSample, len(s.list))
	for i, sample := range s.list {
		all[i] = sample.OwnerSample
	}
	return slices.DeleteFunc(all, func(s report.OwnerSample) bool { return s == report.OwnerSample{Stack: s.Stack, Object: s.Object} })
}
