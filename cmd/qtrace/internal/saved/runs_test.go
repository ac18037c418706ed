package saved

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSides(t *testing.T) {
	for paths, want := range map[string]string{
		"a b":                              "[a] [b]",
		"old/1.qt old/2.qt new/1.qt":       "[old/1.qt old/2.qt] [new/1.qt]",
		"a1.qt a10.qt b1.qt b2.qt":         "[a1.qt a10.qt] [b1.qt b2.qt]",
		"63-1.qt 63-2.qt 64-1.qt 64-2.qt":  "[63-1.qt 63-2.qt] [64-1.qt 64-2.qt]",
		"run1.qt run2.qt run3.qt run4.qt":  "[] []",
		"a1.qt b1.qt a2.qt b2.qt":          "[] []",
		"old/1.qt new/1.qt newer/1.qt x/1": "[] []",
		"a":                                "[] []",
	} {
		before, after, found := Sides(strings.Fields(paths))
		if got := fmt.Sprint(before, after); got != want || found == (want == "[] []") {
			t.Errorf("%s: got %s, want %s", paths, got, want)
		}
	}
}

func TestRuns(t *testing.T) {
	t.Chdir(t.TempDir())
	for path := range strings.FieldsSeq("qt/1.qt qt/2.qt qt/._1.qt qt/1.json json/1.json json/log jobs/1/0.qt jobs/2/0.qt") {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		save(t, ".", path, nil)
	}
	for side, want := range map[string]string{
		"qt": "[qt/1.qt qt/2.qt]", "json": "[json/1.json]", "jobs/": "[jobs/1 jobs/2]", "qt/1.qt": "[qt/1.qt]", "jobs/1 jobs/2": "[jobs/1 jobs/2]",
	} {
		if got := fmt.Sprint(Runs(strings.Fields(side))); got != want {
			t.Errorf("%s: got %s, want %s", side, got, want)
		}
	}
}
