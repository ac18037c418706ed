package harness

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

// VerifyScenarios are the scenarios of `qtrace verify`, in order.
var VerifyScenarios = strings.Fields("lazy populate heap mmap fork spill wrid custom huge dca warm")

// ParseVerify checks the JSON of verify, and returns the report of each scenario
// that ran. Only the scenario named in maySkip may be skipped.
func ParseVerify(t *testing.T, data string, names []string, maySkip string) map[string]*Report {
	t.Helper()
	var result struct {
		Schema    int `json:"schema"`
		Scenarios []struct {
			Name     string          `json:"name"`
			OK       bool            `json:"ok"`
			Skipped  string          `json:"skipped"`
			Report   json.RawMessage `json:"report"`
			Variants json.RawMessage `json:"variants"`
		} `json:"scenarios"`
	}
	Must(t, json.Unmarshal([]byte(data), &result))
	reports := map[string]*Report{}
	var got []string
	for _, s := range result.Scenarios {
		got = append(got, s.Name)
		report := ParseReport(t, s.Report)
		if report.RequireComplete(t); !s.OK || s.Skipped != "" && s.Name != maySkip {
			t.Errorf("%s: ok is %t, skipped is %q: %s", s.Name, s.OK, s.Skipped, strings.Fields(string(s.Variants)))
		}
		if s.Skipped == "" {
			reports[s.Name] = report
		}
	}
	if result.Schema != 1 || !slices.Equal(got, names) {
		t.Fatalf("schema %d and the scenarios %q, want 1 and %q", result.Schema, got, names)
	}
	return reports
}

// CheckVerifyCounts works out from the rings' size what each scenario must show.
func CheckVerifyCounts(t *testing.T, reports map[string]*Report, depth, entryBytes, pageBytes int) {
	t.Helper()
	pages := func(bytes int) int { return (bytes + pageBytes - 1) / pageBytes }
	ring := pages(depth * entryBytes)
	rings := []string{"cq", "sq", "rq", "srq"}
	for _, c := range []struct {
		scenario string
		kinds    []string
		datapath int
		rules    []string
	}{
		{"lazy", rings[:1], ring, nil},
		{"lazy", rings, 4 * ring, []string{"datapath-fault"}},
		{"populate", rings, 0, nil},
		{"heap", rings, 0, nil},
		{"mmap", rings, 4 * ring, nil},
		{"fork", rings, 4 * ring, []string{"child-crash"}},
		{"spill", rings, 0, []string{"dontfork-spill", "child-crash"}},
		{"wrid", []string{"wrid"}, 3 * pages(8*depth), nil},
		{"custom", rings, 4 * ring, nil},
		{"dca", []string{"dca-pool"}, ring, nil},
		{"dca", []string{"dca-status"}, 0, nil},
		{"warm", rings, 0, nil},
	} {
		report := reports[c.scenario]
		if got := report.Datapath(c.kinds...); got != c.datapath || len(report.OfKind(c.kinds...)) == 0 {
			t.Errorf("%s: %d data-path faults on %q, want %d: %+v", c.scenario, got, c.kinds, c.datapath, report.Buffers)
		}
		for _, rule := range c.rules {
			if len(report.OfRule(rule)) == 0 {
				t.Errorf("%s: no %s among %+v", c.scenario, rule, report.Findings)
			}
		}
	}
	for _, b := range reports["populate"].Buffers {
		if b.Faults.Populate != ring || b.Source != "announced" {
			t.Errorf("populate: got %+v, want %d pages populated", b, ring)
		}
	}
}
