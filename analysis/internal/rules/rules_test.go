package rules

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"qtrace/internal/layout"
	"qtrace/report"
)

func TestEveryListedRuleHasItsFiles(t *testing.T) {
	var listed []string
	for _, rule := range report.Rules() {
		listed = append(listed, rule.Name)
		for _, extension := range []string{".go", ".md"} {
			if _, err := os.Stat(strings.ReplaceAll(rule.Name, "-", "_") + extension); err != nil {
				t.Error(err)
			}
		}
	}
	slices.Sort(listed)
	if registered := slices.Sorted(maps.Keys(constructors)); !slices.Equal(registered, listed) {
		t.Errorf("the rules %q are registered, and report.Rules lists %q", registered, listed)
	}
}

func TestManualHasTheLimitOfStalePin(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/json.md")
	if want := "| " + layout.Count(maxDropped) + " separate dropped"; err != nil || !strings.Contains(string(manual), want) {
		t.Errorf("docs/json.md lacks %q (%v)", want, err)
	}
}
