package report

import (
	"slices"
	"strconv"
	"time"

	"qtrace/internal/limits"
	"qtrace/trace"
)

// Sample counts the faults that have a stack and four labels in common. The
// samples of a report add up to the faults of its processes, less those that
// its Scope leaves out.
type Sample struct {
	Stack  *trace.Stack // nil for faults without one, and past the limit on distinct stacks
	Kind   trace.Kind   // KindNone on unnamed memory
	Verb   trace.Verb
	Cause  trace.Cause
	Phase  Phase // PhaseNone on unnamed memory outside any verb
	Faults uint64
	Stall  time.Duration
}

// samplesMerger makes equal stacks of different traces one, so that a job has a profile no longer than a rank's.
type samplesMerger struct {
	stacks map[string]*trace.Stack
	list   []Sample
	index  map[Sample]int // by a sample without its counts
	full   bool           // some faults have lost their stack
}

func mergeSamples(*sharedRemarks) sectionMerger {
	m := &samplesMerger{stacks: map[string]*trace.Stack{}, index: map[Sample]int{}}
	return sectionMerger{m.add, m.fill}
}

func (m *samplesMerger) add(r *Report) {
	shared := map[*trace.Stack]*trace.Stack{nil: nil}
	var text []byte
	for _, sample := range r.Samples {
		stack, ok := shared[sample.Stack]
		if !ok {
			text = appendStack(text[:0], sample.Stack)
			if stack = m.stacks[string(text)]; stack == nil {
				stack = sample.Stack
				if len(m.stacks) < limits.Samples {
					m.stacks[string(text)] = stack
				}
			}
			shared[sample.Stack] = stack
		}
		sum := m.entry(Sample{Stack: stack, Kind: sample.Kind, Verb: sample.Verb, Cause: sample.Cause, Phase: sample.Phase})
		sum.Faults += sample.Faults
		sum.Stall += sample.Stall
	}
}

func (m *samplesMerger) entry(key Sample) *Sample {
	at, ok := m.index[key]
	if !ok && len(m.list) >= limits.Samples && key.Stack != nil {
		m.full, key.Stack = true, nil
		return m.entry(key)
	}
	if !ok {
		at, m.index[key] = len(m.list), len(m.list)
		m.list = append(m.list, key)
	}
	return &m.list[at]
}

func (m *samplesMerger) fill(merged *Report) {
	merged.Samples = slices.DeleteFunc(listOf(m.list), func(s Sample) bool { return s.Faults == 0 })
	if m.full {
		merged.Warnings = append(merged.Warnings, limits.SamplesWarning)
	}
}

func appendStack(text []byte, stack *trace.Stack) []byte {
	text = strconv.AppendInt(text, int64(stack.Site), 10)
	text = strconv.AppendBool(text, stack.Cut)
	for _, frame := range stack.Frames {
		text = append(append(append(append(append(text, 0), frame.Function...), 0), frame.File...), 0)
		text = strconv.AppendUint(text, frame.Offset, 16)
	}
	return text
}

func narrowSamples(narrowed, whole *Report, kinds []trace.Kind) {
	narrowed.Samples = slices.DeleteFunc(listOf(whole.Samples), func(s Sample) bool { return !slices.Contains(kinds, s.Kind) })
}
