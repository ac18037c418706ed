package harness

import (
	"maps"
	"regexp"
	"strings"
	"testing"
)

// CheckDeepStacks checks the folded stacks of a recording of workloads/deep.c. The
// frames of libc have names only where its debug file is installed.
func CheckDeepStacks(t *testing.T, recording string, faults int) {
	t.Helper()
	const fromMain, fromThread = `_start;([^;]+;){2}main;`, `([^;\[]+;){2}`
	patterns := map[string]string{
		"left":      fromMain + "left;wide",
		"right":     fromMain + "right;wide",
		"recurse":   fromThread + "worker(;recurse){500}",
		"untouched": fromThread + "fresh_thread;untouched",
		"too_deep":  `\[cut\];too_deep`,
	}
	want, got := map[string]int{}, map[string]int{}
	folded := Replay(t, "--format", "folded", recording)
	for name, pattern := range patterns {
		want[name] = faults
		for _, match := range regexp.MustCompile(`(?m)^`+pattern+`;write_entry;\[sq datapath\] (\d+)$`).FindAllStringSubmatch(folded, -1) {
			got[name] += int(ParseNumber(t, match[len(match)-1]))
		}
	}
	if !maps.Equal(want, got) {
		onRing := regexp.MustCompile(`.*\[sq datapath\].*\n`).FindAllString(strings.ReplaceAll(folded, ";recurse", "."), -1)
		t.Errorf("the faults with the right stack are %v, want %d of each:\n%s", got, faults, onRing)
	}
}
