package verify

import (
	"slices"
	"strings"
	"testing"

	"qtrace/report"
)

func TestOnlyADisturbedScenarioIsRepeated(t *testing.T) {
	complete := &report.Report{Complete: true}
	moved := Observed{PagesMoved: true}
	var (
		good       = Scenario{OK: true, Report: complete, Variants: []Variant{{OK: true, Observed: moved}}}
		lossy      = Scenario{Report: &report.Report{Lost: 1}, Variants: []Variant{{}}}
		partial    = Scenario{Report: &report.Report{}, Variants: []Variant{{OK: true}}}
		migrated   = Scenario{Report: complete, Variants: []Variant{{OK: true}, {Observed: moved}}}
		wrong      = Scenario{Report: complete, Variants: []Variant{{Observed: moved}, {}}}
		miscounted = Scenario{Report: complete, Variants: []Variant{{Observed: moved, Getrusage: []Check{{posting, 1, 2}}}}}
	)
	for what, c := range map[string]struct {
		runs    []Scenario
		ok      bool
		repeats []Disturbance
	}{
		"a pass":                      {[]Scenario{good}, true, nil},
		"a loss":                      {[]Scenario{lossy, good}, true, []Disturbance{EventsLost}},
		"one of each":                 {[]Scenario{migrated, lossy, good}, true, []Disturbance{PagesMoved, EventsLost}},
		"a failure that stays":        {[]Scenario{migrated, migrated, migrated, good}, false, []Disturbance{PagesMoved, PagesMoved}},
		"a failure on a quiet host":   {[]Scenario{wrong, good}, false, nil},
		"a difference from getrusage": {[]Scenario{miscounted, good}, false, nil},
		"incomplete without a loss":   {[]Scenario{partial, good}, false, nil},
	} {
		s, rest := c.runs[0], c.runs[1:]
		err := s.repeatIfDisturbed(func() (next Scenario, _ error) {
			next, rest = rest[0], rest[1:]
			return next, nil
		})
		if err != nil || s.OK != c.ok || !slices.Equal(s.Repeats, c.repeats) {
			t.Errorf("%s: ok is %t after %q (%v), want %t after %q", what, s.OK, s.Repeats, err, c.ok, c.repeats)
		}
	}
}

// A counter that always moves would excuse every failure.
func TestOnlyMovesOfPagesCount(t *testing.T) {
	const vmstat = "pswpin 1\npswpout 2\npgfault 3\nnuma_hit 4\nnuma_pte_updates 5\npgmigrate_success 6\n"
	if got, want := moveCounters(vmstat), "pswpout 2\nnuma_pte_updates 5\npgmigrate_success 6\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := pageMoves(); !strings.Contains(got, "pswpout ") {
		t.Errorf("this kernel's counters read as %q", got)
	}
}
