package report

import (
	"fmt"
	"maps"
	"slices"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// regressions describes each kind and verb that has more data-path faults after than before.
func regressions(before, after []*Report) []string {
	onKinds := func(r *Report) map[trace.Kind]uint64 {
		faults := map[trace.Kind]uint64{}
		for i := range r.Buffers {
			faults[r.Buffers[i].Kind] += r.Buffers[i].Faults.Datapath
		}
		return faults
	}
	inVerbs := func(r *Report) map[trace.Verb]uint64 { return r.Verbs }
	return listOf(slices.Concat(rises("on", onKinds, before, after), rises("in", inVerbs, before, after)))
}

func rises[K interface {
	~uint8
	fmt.Stringer
}](preposition string, count func(*Report) map[K]uint64, before, after []*Report) (texts []string) {
	runs, faults := slices.Concat(before, after), map[K][]uint64{}
	for i, r := range runs {
		for key, n := range count(r) {
			if faults[key] == nil {
				faults[key] = make([]uint64, len(runs))
			}
			faults[key][i] = n
		}
	}
	for _, key := range slices.Sorted(maps.Keys(faults)) {
		if how := rise(faults[key][:len(before)], faults[key][len(before):]); how != "" {
			texts = append(texts, fmt.Sprintf("data-path faults %s %v %s", preposition, key, how))
		}
	}
	return texts
}

// rise words a rise, or returns "". It puts one down to noise only if the earlier runs show noise.
func rise(before, after []uint64) string {
	m := compareValues(UnitCount, before, after)
	isSteady := len(before) > 1 && allEqual(before)
	above := slices.DeleteFunc(slices.Clone(after), func(n uint64) bool { return n <= before[0] })
	switch {
	case m.After.Median > m.Before.Median && (isSteady || m.Certainty != CertaintyNoise):
		return "rose from " + layout.Count(m.Before.Median) + " to " + layout.Count(m.After.Median)
	case isSteady && len(above) > 0:
		return fmt.Sprintf("rose from %s to as many as %s, in %d of %d runs", layout.Count(before[0]), layout.Count(slices.Max(above)), len(above), len(after))
	}
	return ""
}
