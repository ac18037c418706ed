package saved

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	digits     = regexp.MustCompile(`[0-9]+`)
	lastDigits = regexp.MustCompile(`[0-9]+([^0-9]*)$`)
)

// Sides splits the arguments of a comparison in two. More than two paths are what a shell
// makes of two patterns: they split where the folder changes, or the name apart from its number.
func Sides(paths []string) (before, after []string, found bool) {
	if len(paths) == 2 {
		return paths[:1], paths[1:], true
	}
	for _, group := range []func(path string) string{
		func(path string) string { return filepath.Dir(filepath.Clean(path)) },
		func(path string) string { return digits.ReplaceAllString(path, "") },
		func(path string) string { return lastDigits.ReplaceAllString(path, "$1") },
	} {
		groups := make([]string, len(paths))
		for i, path := range paths {
			groups[i] = group(path)
		}
		if distinct := slices.Compact(slices.Clone(groups)); len(distinct) == 2 {
			at := slices.Index(groups, distinct[1])
			return paths[:at], paths[at:], true
		}
	}
	return nil, nil, false
}

// Runs returns a path for each repeat on one side. A lone folder stands for its
// recordings, or else for its JSON reports, or else for the folders in it, which are jobs.
func Runs(side []string) []string {
	if len(side) != 1 || side[0] == "-" {
		return side
	}
	entries, _ := os.ReadDir(side[0]) // Load says what is wrong with it
	runs := map[string][]string{}
	for _, entry := range entries {
		path := filepath.Join(side[0], entry.Name())
		ending := filepath.Ext(path)
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			ending = "/"
		}
		if !strings.HasPrefix(entry.Name(), ".") {
			runs[ending] = append(runs[ending], path)
		}
	}
	for _, ending := range []string{".qt", ".json", "/"} {
		if len(runs[ending]) > 0 {
			return runs[ending]
		}
	}
	return side
}
