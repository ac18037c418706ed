package output

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/google/pprof/profile"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

// framesOf returns a sample's frames, innermost first, and at least one.
func framesOf(sample *report.Sample) []trace.Frame {
	if sample.Stack == nil || len(sample.Stack.Frames) == 0 {
		return []trace.Frame{{Function: "[no stack]"}}
	}
	if sample.Stack.Cut {
		return append(slices.Clip(sample.Stack.Frames), trace.Frame{Function: "[cut]"})
	}
	return sample.Stack.Frames
}

func writePprof(w io.Writer, r *report.Report, _ Options) error {
	// One mapping that claims its symbols keeps pprof from looking for binaries.
	mapping := &profile.Mapping{ID: 1, HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true}
	p := &profile.Profile{
		SampleType:        []*profile.ValueType{{Type: "faults", Unit: "count"}, {Type: "stall", Unit: "nanoseconds"}},
		DefaultSampleType: "faults",
		PeriodType:        &profile.ValueType{Type: "faults", Unit: "count"},
		Period:            1,
		TimeNanos:         r.Start.UnixNano(),
		DurationNanos:     r.Duration.Nanoseconds(),
		Mapping:           []*profile.Mapping{mapping},
	}
	summary, _ := verdict(r)
	for _, n := range slices.Concat([]note{{Label: "qtrace", Text: summary}}, alerts(r, pageLimits), environment(r, pageLimits)) {
		p.Comments = append(p.Comments, n.Label+": "+layout.Printable(n.Text))
	}
	locations := map[trace.Frame]*profile.Location{}
	locate := func(frame trace.Frame) *profile.Location {
		key := trace.Frame{Function: frame.String(), File: cmp.Or(frame.Source, frame.File), Line: frame.Line}
		if locations[key] == nil {
			id := uint64(len(locations) + 1)
			function := &profile.Function{ID: id, Name: layout.Printable(key.Function), Filename: layout.Printable(key.File)}
			locations[key] = &profile.Location{ID: id, Mapping: mapping, Line: []profile.Line{{Function: function, Line: int64(key.Line)}}}
			p.Function, p.Location = append(p.Function, function), append(p.Location, locations[key])
		}
		return locations[key]
	}
	for i := range r.Samples {
		s := &r.Samples[i]
		sample := &profile.Sample{Value: []int64{int64(s.Faults), s.Stall.Nanoseconds()}, Label: printableLabels(map[string]string{
			"kind": s.Kind.String(), "verb": s.Verb.String(), "cause": s.Cause.String(), "phase": s.Phase.String(),
		})}
		for _, frame := range framesOf(s) {
			sample.Location = append(sample.Location, locate(frame))
		}
		p.Sample = append(p.Sample, sample)
	}
	addOwners(p, r, locate)
	return p.Write(w)
}

// printableLabels leaves out those without a value.
func printableLabels(values map[string]string) map[string][]string {
	labels := map[string][]string{}
	for label, value := range values {
		if value != "" {
			labels[label] = []string{layout.Printable(value)}
		}
	}
	return labels
}

// flamePath is a sample's place in a flame graph: its frames, outermost first,
// and on top the kind and phase of the buffer that faulted.
func flamePath(sample *report.Sample) []string {
	var path []string
	for _, frame := range slices.Backward(framesOf(sample)) {
		path = append(path, layout.Printable(frame.String()))
	}
	if label := joinKnown(" ", sample.Kind.String(), sample.Phase.String()); label != "" {
		path = append(path, "["+label+"]")
	}
	return path
}

func writeFolded(w io.Writer, r *report.Report, _ Options) error {
	// The format has no comments, so root frames carry the warnings into the picture.
	root := when(r.WhyFailed() != "", "[inconclusive: the program failed];") + when(!r.Complete, "[incomplete trace];") +
		when(r.Warmed(), "[warmed by qtrace];")
	faults := map[string]uint64{}
	for i := range r.Samples {
		path := flamePath(&r.Samples[i])
		for i := range path {
			path[i] = strings.ReplaceAll(path[i], ";", `\x3b`)
		}
		faults[root+strings.Join(path, ";")] += r.Samples[i].Faults
	}
	var b strings.Builder
	for _, stack := range slices.Sorted(maps.Keys(faults)) {
		b.WriteString(stack + " " + strconv.FormatUint(faults[stack], 10) + "\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}
