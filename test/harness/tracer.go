package harness

import (
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"qtrace/test/guest"
)

// Where a tracer leaves its results, in the folder in which commands start.
const (
	ReportFile    = "report.json"
	RecordingFile = "trace.qt"
)

// Tracer is a qtrace that runs in the background of a guest.
type Tracer struct {
	GuestJob
	flags    string
	recorded bool
}

// Trace runs `qtrace run FLAGS -- COMMAND`, whatever its status, and returns
// the JSON report, which stays in report.json. The command may start with
// variables, as in "RDMAV_FORK_SAFE=1 lap hns_0"; they are set for qtrace too.
func (g *Guest) Trace(flags, command string) (*Report, guest.Result) {
	g.T.Helper()
	tr := g.StartTrace(flags, command)
	tr.CloseInput()
	return tr.Finish()
}

// StartTrace is Trace for a command that the test talks to.
func (g *Guest) StartTrace(flags, command string) Tracer {
	g.T.Helper()
	variables, command := cutVariables(command)
	return g.startTracer(variables+"exec qtrace run", flags, " -- "+command)
}

// Attach starts `qtrace attach FLAGS` on the processes, and returns once it traces.
func (g *Guest) Attach(flags string, pids ...int) Tracer {
	g.T.Helper()
	tr := g.startTracer("exec qtrace attach", flags+pidFlags(pids), "")
	tr.Await("tracing")
	return tr
}

// List runs `qtrace ls FLAGS` on the processes, whatever its status.
func (g *Guest) List(flags string, pids ...int) (*Report, guest.Result) {
	g.T.Helper()
	result := g.Try("qtrace ls --format json " + flags + pidFlags(pids))
	if result.Stdout == "" {
		g.T.Fatalf("qtrace ls wrote no report: %s", result)
	}
	return ParseReport(g.T, []byte(result.Stdout)), result
}

func (g *Guest) startTracer(command, flags, tail string) Tracer {
	g.T.Helper()
	Must(g.T, os.RemoveAll(filepath.Join(g.Dir, ReportFile)))
	if !strings.Contains(flags, "--hooks") && !g.DefaultHooks && !wideTier() {
		flags += " --hooks tracepoint"
	}
	recorded := !strings.Contains(flags, "--record")
	if recorded {
		flags += " --record " + RecordingFile
	}
	return Tracer{g.Start(command + " --format json -o " + ReportFile + " " + flags + tail), flags, recorded}
}

// Finish waits for the report, and checks that the recording gives the same one.
func (tr Tracer) Finish() (*Report, guest.Result) {
	g := tr.guest
	g.T.Helper()
	result := tr.Wait()
	data, _ := os.ReadFile(filepath.Join(g.Dir, ReportFile))
	if len(data) == 0 {
		g.T.Fatalf("qtrace %s wrote no report: %s", tr.flags, result)
	}
	if tr.recorded {
		RequireSameReplay(g.T, filepath.Join(g.Dir, RecordingFile), data, tr.flags)
	}
	return ParseReport(g.T, data), result
}

// wideTier reports whether make test-wide has chosen the tests.
func wideTier() bool { return strings.Contains(flag.Lookup("test.run").Value.String(), "Wide") }

func pidFlags(pids []int) (flags string) {
	for _, pid := range pids {
		flags += " -p " + strconv.Itoa(pid)
	}
	return flags
}
