package compat

import (
	"encoding/json"
	"path/filepath"
	"testing"
)

// A correction is a file in corrections. Its README has the form.
type correction struct {
	Reason  string                                `json:"reason"`
	Changes map[string]map[string]json.RawMessage `json:"changes"` // by command line and path
}

// gone is the corrected value of a leaf that must not be there.
const gone = "null"

func readCorrections(t *testing.T) map[string]correction {
	t.Helper()
	files, err := filepath.Glob("corrections/*.json")
	must(t, err)
	all := map[string]correction{}
	for _, file := range files {
		var c correction
		if err := json.Unmarshal(readFile(t, file), &c); err != nil || c.Reason == "" || len(c.Changes) == 0 {
			t.Fatalf("%s needs a reason and changes: %v", file, err)
		}
		all[file] = c
	}
	return all
}

// correct changes what the release printed for a command to what is right.
func (l leaves) correct(t *testing.T, command string) {
	t.Helper()
	changedBy := map[string]string{}
	for file, c := range readCorrections(t) {
		for path, raw := range c.Changes[command] {
			value := parseLeaves(t, raw)[""]
			if other, twice := changedBy[path]; twice {
				t.Errorf("%s and %s both correct %s of %q; keep one", file, other, path, command)
			} else if value == l.at(path) {
				t.Errorf("%s does not change %s of %q", file, path, command)
			}
			l[path], changedBy[path] = value, file
		}
	}
}

func (l leaves) at(path string) string {
	if value, there := l[path]; there {
		return value
	}
	return gone
}

func TestEveryCorrectionIsUsed(t *testing.T) {
	for file, c := range readCorrections(t) {
		for command := range c.Changes {
			if _, isTested := savedOutputs[command]; !isTested {
				t.Errorf("%s corrects %q, which no test runs", file, command)
			}
		}
	}
}
