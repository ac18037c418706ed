package onhost

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"qtrace/test/harness"
)

// zombie returns the id of a process that has ended, and is not reaped until the test ends.
func zombie(t *testing.T) int {
	t.Helper()
	pid := harness.Start(t, "true").Process.Pid
	harness.Must(t, unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))
	return pid
}

func TestBadInput(t *testing.T) {
	m := harness.Host(t)
	m.Run("touch plain; echo kept >old")
	for _, c := range []struct {
		command string
		status  int
		line    string
	}{
		{harness.AsNobody() + "qtrace run -- true", 125, "permission denied; run as root"},
		{harness.AsNobody() + "qtrace attach -p $$; exit", 1, "permission denied; run as root"},
		{harness.AsNobody() + "qtrace ls", 1, "permission denied; run as root"},
		{harness.WithoutBTF("qtrace run -- true"), 125, "no BTF.*; use one built with CONFIG_DEBUG_INFO_BTF"},
		{harness.WithoutBTF("qtrace ls"), 1, "no BTF.*; use one built with"},
		{"qtrace attach -p 2147483647", 1, "2147483647: no such process; check"},
		{"qtrace ls -p 2147483647", 1, "2147483647: no such process; check"},
		{"exec qtrace attach -p $$", 1, "cannot trace itself"},
		{fmt.Sprint("qtrace attach -p ", zombie(t)), 1, "ended.*; "},
		{"qtrace attach -p twelve", 2, `"twelve" is not a process id`},
		{"qtrace attach", 2, "say what to trace"},
		{"qtrace attach -p $$ --duration -1s", 2, "must be above 0"},
		{"qtrace attach --cgroup /no/such/group", 1, "no cgroup /no/such/group; give"},
		{"qtrace run", 2, "give a command"},
		{"qtrace run -o old -- no-such-command", 127, "no-such-command: command not found; check"},
		{"qtrace run -- ./plain", 126, "cannot run ./plain: permission denied; it must be"},
		{"qtrace run -o no/folder -- touch ran", 125, "cannot write no/folder: no such file or directory; choose"},
		{"qtrace run --record no/folder -- touch ran", 125, "cannot write no/folder"},
		{"qtrace run -o same --record same -- touch ran", 2, "a file of its own"},
		{"qtrace run --btf no/folder -- touch ran", 125, "no/folder"},
		{"qtrace run --user no-such-user -- touch ran", 2, "no-such-user"},
		{"qtrace run --fail-on datapath-falt -- touch ran", 2, `"datapath-falt".*datapath-fault`},
		{"qtrace run --kind sqq -- touch ran", 2, `"sqq".* sq, `},
		{"qtrace run --format yaml -- touch ran", 2, `"yaml".* json, `},
		{"qtrace run --ring-size 3M -- touch ran", 2, "power of two"},
		{"qtrace explain stale-pen", 2, `"stale-pen".*stale-pin`},
		{"qtrace atach", 2, `unknown command "atach"`},
	} {
		result := m.Start(c.command).Wait()
		if result.Status != c.status || result.Stdout != "" || !regexp.MustCompile(`\Aqtrace: .*`+c.line+`.*\n\z`).MatchString(result.Stderr) {
			t.Errorf("%s: want status %d and one line with %q, got %s", c.command, c.status, c.line, result)
		}
	}
	harness.Equal(t, "the folder afterwards", "old plain kept\n", m.Run("echo * $(cat old)"))
}

func TestRunTakesItsCommandsStatus(t *testing.T) {
	m := harness.Host(t)
	for command, status := range map[string]int{
		"true": 4, "sh -c 'exit 7'": 7, "sh -c 'kill -KILL $$'": 137,
		"strain <<<'1 touch 5'": 3, "sh -c 'strain; exit 9' <<<'1 touch 5'": 9, "strain </dev/null": 0,
	} {
		if result := m.Start("qtrace run --fail-on datapath-fault -- " + command).Wait(); result.Status != status {
			t.Errorf("%s: want status %d, got %s", command, status, result)
		}
	}
}

// A daemon's work comes after its command has ended, so silence until then proves nothing.
func TestADescendantThatOutlivesTheCommand(t *testing.T) {
	m := harness.Host(t)
	const gated = harness.RunToReport + "--fail-on datapath-fault -- "
	m.Run("mkfifo stay")
	m.Run(gated + "bash -c 'exec 3> >(cat); exec strain'") // cat ends just after the command
	m.Report(harness.ReportFile).RequireComplete(t)

	daemon := m.Start("(" + gated + "sh -c 'strain </dev/null; cat stay &'); echo status $?")
	harness.Must(t, harness.Match(daemon.Await("status").Stdout, "^status 4$"))
	m.Run(": >stay")
	if r := m.Report(harness.ReportFile); !harness.Mentions(r.Incomplete, "outlived the command") {
		t.Errorf("incomplete for %q", r.Incomplete)
	}

	parent := m.StartTarget("cat stay & exec strain")
	tracer := m.Attach("", "", parent.ID)
	parent.CloseInput()
	r := tracer.Ended(0)
	m.Run(": >stay")
	if !r.Complete || !harness.Mentions(r.Warnings, "outlived the target") {
		t.Errorf("attach is incomplete for %q, and warns of %q", r.Incomplete, r.Warnings)
	}
}

func TestSignalsStillGiveTheReport(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		m := harness.Host(t)
		w := m.StartTarget(harness.RunToReport + "-- strain")
		tracer := m.Attach("", "", w.ID)
		faults := w.Do("touch 100")
		tracer.Signal(signal)
		tracer.Ended(0).RequireExact(faults, "sq")

		// With a terminal, SIGINT would reach the command by itself.
		harness.Must(t, syscall.Kill(-w.PID(), signal))
		if result := w.Wait(); result.Status != 128+int(signal) {
			t.Errorf("run after %v: %s", signal, result)
		}
		m.Report(harness.ReportFile).RequireExact(faults, "sq")
	}
}

func TestAttachEndsOnTime(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget("exec strain")
	if r := m.Attach("", "--duration 20ms --fail-on datapath-fault", w.ID).Ended(0); len(r.OfKind("sq")) != 1 || !r.Buffers[0].Live {
		t.Errorf("want a live send queue, got %+v", r.Buffers)
	}
}

func TestAClosedPipeEndsQuietly(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget("exec strain")
	w.Do("start-calls")
	for _, command := range []string{"qtrace attach --events -p %d | head -n 1", "qtrace ls -p %d | true"} {
		result := m.Start("set -o pipefail; " + fmt.Sprintf(command, w.ID)).Wait()
		if _, rest, _ := strings.Cut(result.Stderr, "\n"); result.Status != 0 || rest != "" || strings.Contains(result.Stderr, "qtrace:") {
			t.Errorf("%s: %s", command, result)
		}
	}
}

func TestTextReportFitsAScreen(t *testing.T) {
	m := harness.Host(t)
	for input, verdict := range map[string]string{
		"":                           afterAnyLoss + `no queue faulted;\s(worst stall [\d.]+ .?s in|traced for) `,
		`1 touch 100\n2 hoard 200\n`: afterAnyLoss + `102 faults in the data path`,
	} {
		text := m.Run("printf '" + input + "' | qtrace run -- strain 2>&1 >/dev/null")
		harness.Must(t, harness.Match(text, verdict))
		lines := strings.Split(text, "\n")
		for _, line := range lines {
			if utf8.RuneCountInString(line) > 100 || len(lines) > 40 || strings.Contains(line, "\x1b") {
				t.Fatalf("this is not one plain screen:\n%s", text)
			}
		}
	}
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	overview, _ := harness.Run(t, 0, harness.Qtrace(t), "--help")
	usage, err := os.ReadFile("../docs/usage.md")
	harness.Must(t, err)
	commands := regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`).FindAllStringSubmatch(overview, -1)
	if len(commands) < 11 {
		t.Fatalf("too few commands:\n%s", overview)
	}
	for _, command := range commands {
		help, _ := harness.Run(t, 0, harness.Qtrace(t), command[1], "--help")
		harness.Must(t, harness.Match(help, `^Examples?:\n.*qtrace `+command[1]))
		harness.Must(t, harness.Match(string(usage), "`qtrace "+command[1]))
	}
}
