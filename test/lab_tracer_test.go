package test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"qtrace/test/guest"
)

// Where a tracer leaves its results, in the folder in which commands start.
const (
	reportFile    = "report.json"
	recordingFile = "trace.qt"
)

// tracer is a qtrace that runs in the background of a guest.
type tracer struct {
	guestJob
	flags    string
	recorded bool
}

// trace runs `qtrace run FLAGS -- COMMAND`, whatever its status, and returns
// the JSON report, which stays in report.json. The command may start with
// variables, as in "RDMAV_FORK_SAFE=1 lap hns_0"; they are set for qtrace too.
func (l *lab) trace(flags, command string) (*jsonReport, guest.Result) {
	l.t.Helper()
	tr := l.startTrace(flags, command)
	tr.CloseInput()
	return tr.finish()
}

// startTrace is trace for a command that the test talks to.
func (l *lab) startTrace(flags, command string) tracer {
	l.t.Helper()
	variables, command := cutVariables(command)
	return l.startTracer(variables+"exec qtrace run", flags, " -- "+command)
}

// attach starts `qtrace attach FLAGS` on the processes, and returns once it traces.
func (l *lab) attach(flags string, pids ...int) tracer {
	l.t.Helper()
	tr := l.startTracer("exec qtrace attach", flags+pidFlags(pids), "")
	tr.await("tracing")
	return tr
}

// list runs `qtrace ls FLAGS` on the processes, whatever its status.
func (l *lab) list(flags string, pids ...int) (*jsonReport, guest.Result) {
	l.t.Helper()
	result := l.try("qtrace ls --format json " + flags + pidFlags(pids))
	if result.Stdout == "" {
		l.t.Fatalf("qtrace ls wrote no report: %s", result)
	}
	return parseReport(l.t, []byte(result.Stdout)), result
}

func (l *lab) startTracer(command, flags, tail string) tracer {
	l.t.Helper()
	must(l.t, os.RemoveAll(filepath.Join(l.dir, reportFile)))
	recorded := !strings.Contains(flags, "--record")
	if recorded {
		flags += " --record " + recordingFile
	}
	return tracer{l.start(command + " --format json -o " + reportFile + " " + flags + tail), flags, recorded}
}

// finish waits for the report, and checks that the recording gives the same one.
func (tr tracer) finish() (*jsonReport, guest.Result) {
	l := tr.lab
	l.t.Helper()
	result := tr.wait()
	data, _ := os.ReadFile(filepath.Join(l.dir, reportFile))
	if len(data) == 0 {
		l.t.Fatalf("qtrace %s wrote no report: %s", tr.flags, result)
	}
	if tr.recorded {
		requireSameReplay(l.t, filepath.Join(l.dir, recordingFile), data, tr.flags)
	}
	return parseReport(l.t, data), result
}

func pidFlags(pids []int) (flags string) {
	for _, pid := range pids {
		flags += " -p " + strconv.Itoa(pid)
	}
	return flags
}

func cutVariables(command string) (variables, rest string) {
	for {
		word, after, _ := strings.Cut(command, " ")
		if !strings.Contains(word, "=") {
			return variables, command
		}
		variables, command = variables+word+" ", after
	}
}

// inTurn makes one command of several, which stops at the first that fails.
// Starting qtrace is what takes the time in an emulator.
func inTurn(commands ...string) string {
	return "sh -ec " + guest.Quote(strings.Join(commands, "\n"))
}
