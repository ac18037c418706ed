package harness

import (
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Snapshots returns the paths of the finished snapshots in a folder of the test.
func (m Machine) Snapshots(dir string) []string {
	paths, err := filepath.Glob(filepath.Join(m.Dir, dir, "[0-9]*.qt"))
	Must(m.T, err)
	return paths
}

// RequireSameWindow checks a snapshot's report, byte for byte, against the same window of the whole recording.
func RequireSameWindow(t *testing.T, snapshot, whole string) *Report {
	t.Helper()
	r := ParseReport(t, []byte(Replay(t, snapshot, "--format", "json")))
	var window struct {
		Scope struct {
			From time.Duration `json:"from_ns"`
			To   time.Duration `json:"to_ns"`
		}
	}
	r.Decode(&window)
	for _, format := range []string{"json", "folded"} {
		want := Replay(t, whole, "--format", format, "--from", window.Scope.From.String(), "--to", window.Scope.To.String())
		Equal(t, "the snapshot as "+format, strings.Split(want, "\n"), strings.Split(Replay(t, snapshot, "--format", format), "\n"))
	}
	return r
}
