package harness

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"qtrace/test/guest"
)

// commandTimeout only catches hangs. The longest wait, for the report on 10,000
// QPs, takes the emulator a minute alone and several beside the other guests.
const commandTimeout = 12 * time.Minute

// Guest is one test's turn in a guest. Guests are shared, so a test must undo
// what it changes (see Undo). Each guest takes its tests one at a time, in the
// order of the source.
type Guest struct {
	*sharedGuest
	T   *testing.T
	Dir string // where commands start: empty, and at the same path on the host
	// DefaultHooks lets Trace and Attach leave the choice of hooks to qtrace, as they do in a wide test.
	// Otherwise they take tracepoints, which run the same handlers and start in a quarter of the time.
	DefaultHooks bool
}

// Sub runs a subtest on the same guest.
func (g *Guest) Sub(name string, test func(t *testing.T, g *Guest)) {
	g.T.Helper()
	g.T.Run(name, func(t *testing.T) { test(t, g.lend(t)) })
}

func (g *Guest) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	g.T.Cleanup(cancel)
	return ctx
}

// Install puts host programs on the guest's PATH.
func (g *Guest) Install(paths ...string) {
	g.T.Helper()
	for _, path := range paths {
		if _, done := g.installed.Load(path); !done {
			Must(g.T, g.Guest.Install(g.context(), path))
			g.installed.Store(path, true)
		}
	}
}

// Workloads builds programs of the workloads folder and puts them on the PATH.
func (g *Guest) Workloads(names ...string) {
	g.T.Helper()
	for _, name := range names {
		g.Install(Workload(g.T, name))
	}
}

// Try runs a bash script, whatever its status.
func (g *Guest) Try(script string) guest.Result {
	g.T.Helper()
	j := g.Start(script)
	j.CloseInput()
	return j.Wait()
}

// Run runs a bash script that must exit with 0.
func (g *Guest) Run(script string) guest.Result {
	g.T.Helper()
	return g.Expect(0, script)
}

// Expect runs a bash script that must exit with the given status.
func (g *Guest) Expect(status int, script string) guest.Result {
	g.T.Helper()
	result := g.Try(script)
	if result.Status != status {
		g.T.Fatalf("%s\nwant status %d, got %s", script, status, result)
	}
	return result
}

// Undo runs a script when the test ends.
func (g *Guest) Undo(script string) { g.T.Cleanup(func() { g.Run(script) }) }

// Set writes a value to a file of /proc/sys or /sys until the test ends.
func (g *Guest) Set(path, value string) {
	g.T.Helper()
	old := strings.TrimSpace(g.Run("cat " + path + " && echo " + guest.Quote(value) + " >" + path).Stdout)
	if _, chosen, ok := strings.Cut(old, "["); ok { // as in "always madvise [never]"
		old, _, _ = strings.Cut(chosen, "]")
	}
	g.Undo("echo " + guest.Quote(old) + " >" + path)
}

// Read returns a file that a command wrote to its starting folder.
func (g *Guest) Read(name string) []byte {
	g.T.Helper()
	data, err := os.ReadFile(filepath.Join(g.Dir, name))
	Must(g.T, err)
	return data
}
