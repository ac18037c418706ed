package ledger

import (
	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

type sampleKey struct {
	stack *trace.Stack
	kind  trace.Kind
	verb  trace.Verb
	cause trace.Cause
	phase report.Phase
}

type sample struct {
	report.Sample
	known knownSite
}

// samples counts faults by stack and labels, in order of appearance.
type samples struct {
	list    []sample
	at      map[sampleKey]int
	lastKey sampleKey // a run of faults mostly has one key
	last    int
	frames  int
	full    bool // some faults have lost their stack
	// stackless is for a trace without end, which makes no profile.
	stackless bool
}

// entry returns the sample for key, which is valid until the next call.
func (s *samples) entry(key sampleKey) *sample {
	if s.stackless {
		key.stack = nil
	}
	if key == s.lastKey && s.at != nil {
		return &s.list[s.last]
	}
	s.lastKey = key
	at, ok := s.at[key]
	if !ok && (len(s.list) >= limits.Samples || s.frames >= limits.SampleFrames) && key.stack != nil {
		s.full = true
		key.stack = nil
		at, ok = s.at[key]
	}
	if !ok {
		if s.at == nil {
			s.at = map[sampleKey]int{}
		}
		if key.stack != nil {
			s.frames += len(key.stack.Frames)
		}
		at, s.at[key] = len(s.list), len(s.list)
		s.list = append(s.list, sample{Sample: report.Sample{Stack: key.stack, Kind: key.kind, Verb: key.verb, Cause: key.cause, Phase: key.phase}})
	}
	s.last = at
	return &s.list[at]
}

// neededOf returns as much of a fault's stack as it takes to count the fault again, just after it has been counted.
// The history would otherwise hold a stack for each of its faults.
func (l *Ledger) neededOf(f *fault) *trace.Stack {
	s := &l.samples
	switch {
	case !s.stackless && (!s.full || f.kept && s.list[s.last].Stack != nil):
		return f.stack
	case f.verb == trace.VerbNone:
		return nil
	}
	return l.siteFrames.of(f.stack)
}

// siteFrames has stacks that are cut down to their call site.
type siteFrames map[trace.Frame]*trace.Stack

func (s *siteFrames) of(stack *trace.Stack) *trace.Stack {
	if stack == nil || stack.Site < 0 || stack.Site >= len(stack.Frames) {
		return nil
	}
	frame := stack.Frames[stack.Site]
	if (*s)[frame] == nil {
		if *s == nil || len(*s) >= limits.Findings {
			*s = siteFrames{}
		}
		(*s)[frame] = &trace.Stack{Frames: []trace.Frame{frame}, Cut: true}
	}
	return (*s)[frame]
}

// Samples returns the faults by stack and labels, and whether the limit has cost some their stack.
func (l *Ledger) Samples() (described []report.Sample, full bool) {
	s := &l.samples
	described = make([]report.Sample, 0, len(s.list))
	for _, sample := range s.list {
		if sample.Faults > 0 {
			described = append(described, sample.Sample)
		}
	}
	return described, s.full
}
