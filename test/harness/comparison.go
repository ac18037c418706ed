package harness

import (
	"encoding/json"
	"slices"
	"testing"
)

// HNSRingBytes are the rings of `lap` that hns pins without write access.
var HNSRingBytes = map[string]int{"sq": 512 << 10, "rq": 128 << 10, "srq": 128 << 10, "index": 32 << 10}

// Comparison is the JSON of `qtrace diff`.
type Comparison struct {
	Warnings []string
	Kinds    []struct {
		Kind          string
		Before, After struct {
			Faults struct{ Datapath, Populate int }
		}
		Moved int
	}
	Remaining []Finding
}

// CompareReports runs `qtrace diff --fail-on regression`, which must exit with the status.
func CompareReports(t *testing.T, status int, before, after string) (c Comparison) {
	t.Helper()
	out, _ := Run(t, status, Qtrace(t), "diff", "--format", "json", "--fail-on", "regression", before, after)
	Must(t, json.Unmarshal([]byte(out), &c))
	return c
}

// CheckRingsMoved checks the comparison of hns before and after MAP_POPULATE on 6.12.
func (c Comparison) CheckRingsMoved(t *testing.T, pageBytes int, remaining ...string) {
	t.Helper()
	want, moved := map[string]int{}, map[string]int{}
	for kind, bytes := range HNSRingBytes {
		want[kind] = bytes / pageBytes
	}
	for _, k := range c.Kinds {
		if k.Moved > 0 {
			moved[k.Kind] = k.Moved
		}
		if left := k.After.Faults.Datapath; slices.Contains(remaining, k.Kind) != (left > 0) {
			t.Errorf("%d data-path faults remain on kind %s; want them on %q alone", left, k.Kind, remaining)
		}
	}
	Equal(t, "faults that moved to populate", want, moved)
	if len(c.Warnings) > 0 {
		t.Errorf("warnings: %q", c.Warnings)
	}
}
