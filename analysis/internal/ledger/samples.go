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
}

// entry returns the sample for key, which is valid until the next call.
func (s *samples) entry(key sampleKey) *sample {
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
