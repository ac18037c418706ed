// Package spelling finds the name that a person meant by a typed word.
package spelling

import (
	"fmt"
	"slices"
	"strings"
)

// Fold returns the form in which names are compared: in lower case, and with a
// hyphen for each underscore or run of spaces.
func Fold(word string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(strings.ToLower(word), "_", "-")), "-")
}

// Index returns the position of the name that word spells, or -1.
func Index(names []string, word string) int {
	word = Fold(word)
	return slices.IndexFunc(names, func(name string) bool { return Fold(name) == word })
}

// Closest returns the names that a word may be a slip for: those that are the
// fewest edits away, if that is few for its length, or else those that it begins.
func Closest(names []string, word string) []string {
	word = Fold(word)
	var near, begun []string
	fewest := min(2, (len(word)+1)/3)
	for _, name := range names {
		folded := Fold(name)
		if folded == "" || len(word) > len(folded)+2 {
			continue
		}
		switch edits := distance(word, folded); {
		case edits < fewest:
			near, fewest = []string{name}, edits
		case edits == fewest:
			near = append(near, name)
		case len(word) >= 2 && strings.HasPrefix(folded, word):
			begun = append(begun, name)
		}
	}
	if near == nil {
		return begun
	}
	return near
}

// Suggest returns a question such as " (did you mean attach?)", or "" without names.
func Suggest(names ...string) string {
	if len(names) == 0 {
		return ""
	}
	return " (did you mean " + strings.Join(names, " or ") + "?)"
}

// Unknown is the error for a word that is none of the names of a what.
func Unknown(what, word string, names []string) error {
	return fmt.Errorf("unknown %s %q%s; use one of %s", what, word, Suggest(Closest(names, word)...), strings.Join(names, ", "))
}

// distance counts the insertions, deletions, changes and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	edits := make([][]int, len(a)+1)
	for i := range edits {
		edits[i] = make([]int, len(b)+1)
		for j := range edits[i] {
			switch {
			case i == 0 || j == 0:
				edits[i][j] = i + j
			case a[i-1] == b[j-1]:
				edits[i][j] = edits[i-1][j-1]
			default:
				edits[i][j] = 1 + min(edits[i-1][j], edits[i][j-1], edits[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					edits[i][j] = min(edits[i][j], 1+edits[i-2][j-2])
				}
			}
		}
	}
	return edits[len(a)][len(b)]
}
