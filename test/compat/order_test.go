package compat

import (
	"slices"
	"strconv"
	"strings"
)

// identityOfFinding is the fields that tell the findings of one sample apart.
var identityOfFinding = []string{"rule", "severity", "count", "kind", "verb", "call_site", "pid", "tid"}

// inOrderOf returns l with each list of findings in the order that it has in released. Within a
// severity the release went by rule and count, and later ones go by time lost. A list is left
// as it is if a finding is missing from it, or has moved past one of another severity.
func (l leaves) inOrderOf(released leaves) leaves {
	ordered, moves := leaves{}, map[string]string{}
	for _, list := range []string{"findings.", "remaining."} {
		length, _ := strconv.Atoi(released[list+"length"])
		entry := func(i int) string { return list + strconv.Itoa(i) + "." }
		var from []int
		for to := range length {
			for i := range length {
				differs := func(field string) bool { return l[entry(i)+field] != released[entry(to)+field] }
				if !slices.Contains(from, i) && !slices.ContainsFunc(identityOfFinding, differs) && l[entry(i)+"severity"] == l[entry(to)+"severity"] {
					from = append(from, i)
					break
				}
			}
		}
		for to, i := range from {
			if len(from) == length {
				moves[entry(i)] = entry(to)
			}
		}
	}
	for path, value := range l {
		for old, moved := range moves {
			if field, ok := strings.CutPrefix(path, old); ok {
				path = moved + field
				break
			}
		}
		ordered[path] = value
	}
	return ordered
}
