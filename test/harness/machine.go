package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
)

// Machine is where a test runs its scripts: this machine or a guest. Either has
// qtrace and strain on the PATH.
type Machine struct {
	T     testing.TB
	Dir   string
	Start func(script string) Job
}

// Job is a script that runs in the background.
type Job interface {
	Input(text string)
	CloseInput()
	Signal(syscall.Signal)
	Await(text string) guest.Result
	Wait() guest.Result
	PID() int
}

// Machine lets a test use the guest as it would use the host.
func (g *Guest) Machine() Machine {
	g.T.Helper()
	g.Workloads("strain")
	return Machine{g.T, g.Dir, func(script string) Job { return g.Start(script) }}
}

// Host returns this machine, with a new folder for the test. It needs root.
func Host(t testing.TB) Machine {
	t.Helper()
	need.Root(t)
	Qtrace(t)
	Workload(t, "strain")
	dir, err := os.MkdirTemp(BinDir, "host-") //nolint:usetesting // other users must be able to enter it
	Must(t, err)
	Must(t, os.Chmod(dir, 0o755))
	return Machine{t, dir, func(script string) Job { return startOnHost(t, dir, script) }}
}

// Run runs a bash script that must exit with 0, and returns its standard output.
func (m Machine) Run(script string) string {
	m.T.Helper()
	job := m.Start(script)
	job.CloseInput()
	result := job.Wait()
	if result.Status != 0 {
		m.T.Fatalf("%s\n%s", script, result)
	}
	return result.Stdout
}

// Report reads a JSON report from the folder.
func (m Machine) Report(name string) *Report {
	m.T.Helper()
	data, err := os.ReadFile(filepath.Join(m.Dir, name))
	Must(m.T, err)
	return ParseReport(m.T, data)
}

// Freeze returns once every thread of a process has stopped.
func (m Machine) Freeze(job Job) {
	m.T.Helper()
	job.Signal(syscall.SIGSTOP)
	m.Run(fmt.Sprintf(`while grep -qs '^State:.[RSD]' /proc/%d/task/*/status; do sleep 0.01; done`, job.PID()))
}
