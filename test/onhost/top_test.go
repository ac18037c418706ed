package onhost

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

// pane is a shell in a terminal of a tmux server that belongs to one test.
type pane struct {
	t      *testing.T
	socket string
}

func openPane(t *testing.T) pane {
	t.Helper()
	p := pane{t, filepath.Join(t.TempDir(), "tmux")}
	// In the foreground the server is this test's child, and ends with it.
	harness.Start(t, need.Program(t, "tmux"), "-u", "-f", "/dev/null", "-S", p.socket, "-D")
	harness.Eventually(t, func() error { return syscall.Access(p.socket, 0) })
	p.tmux("new-session", "-d", "-x", "120", "-y", "30", "env", "-i", "PATH=/usr/bin:/bin:"+harness.BinDir, "TERM=screen", "PS1=shell> ", "dash")
	p.shows("shell>")
	return p
}

func (p pane) tmux(args ...string) string {
	p.t.Helper()
	stdout, _ := harness.Run(p.t, 0, "tmux", append([]string{"-u", "-N", "-S", p.socket}, args...)...)
	return stdout
}

func (p pane) press(keys ...string) { p.tmux(append([]string{"send-keys"}, keys...)...) }

func (p pane) shows(patterns ...string) {
	p.t.Helper()
	harness.Eventually(p.t, func() error { return harness.Match(p.tmux("capture-pane", "-p"), patterns...) })
}

// restored checks the screen, the cursor and, against $modes, the line discipline.
// Unlike bash, dash restores none of them.
func (p pane) restored() {
	p.t.Helper()
	harness.Eventually(p.t, func() error {
		return harness.Match(p.tmux("display-message", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag} #{pane_current_command}"), "^0 1 1 dash$")
	})
	p.press(`echo "status $?, same $(test "$modes" = "$(stty -g)" && echo modes)"`, "Enter")
	p.shows(`same modes\n(shell> ?)?\n*\z`)
}

func TestTopInATerminal(t *testing.T) {
	need.Root(t)
	harness.Qtrace(t)
	busy, quiet := startRingwriter(t, "-n", "busy"), startRingwriter(t, "-n", "a\x1b[2J\x1b]2;owned\a")
	p := openPane(t)
	top := fmt.Sprintf("qtrace top --interval 100ms -p %s -p %s", quiet.ID(), busy.ID())
	p.press("modes=$(stty -g); "+top, "Enter")
	p.shows("2 processes, 2 queue buffers", "no fault in the data path so far")

	writePages(busy, 200)
	writePages(quiet, 30)
	order := func(first, second *harness.Program) string {
		return `(?s)^ringwriter ` + first.ID() + ` .*^ringwriter ` + second.ID() + ` `
	}
	p.shows("230 faults in the data path so far, 0 a second", `DATAPATH/S▾`, order(busy, quiet),
		`^ringwriter `+busy.ID()+` +1 +0 +200 .* datapath-fault`, `^  qp 17 sq "busy" +0 +200 `, `^  qp 17 sq "a\\x1b\[2J`)
	if title := p.tmux("display-message", "-p", "#{pane_title}"); strings.Contains(title, "owned") {
		t.Error("a queue's name set the terminal's title")
	}

	p.press("s", "r")
	p.shows(`DATAPATH▴`, order(quiet, busy))
	p.press("Down", "Enter")
	p.shows(`^ringwriter `+busy.ID()+`: 1 buffer`, `^qp 17 sq "busy" +1 MiB +0 +200 `, `^warning +datapath-fault: `, `^fix `)
	p.press("Escape")
	p.shows(order(quiet, busy))

	for _, size := range [][2]int{{60, 12}, {10, 2}, {150, 40}} {
		p.tmux("resize-window", "-x", strconv.Itoa(size[0]), "-y", strconv.Itoa(size[1]))
		p.shows(fmt.Sprintf(`\Aqtrace to.*\n(.*\n){%d}.+\n\z`, size[1]-2))
	}
	p.shows(order(quiet, busy), `q quit.*\n\z`)

	p.press("C-z")
	p.restored()
	p.press("clear; fg", "Enter")
	p.shows(order(quiet, busy))
	p.press("q")
	p.restored()
	p.shows("status 0")

	for _, end := range []func(){
		func() { p.press("C-c") },
		func() { harness.Must(t, busy.Input.Close()); harness.Must(t, quiet.Input.Close()) },
	} {
		p.press("clear; "+top, "Enter")
		p.shows("2 processes")
		end()
		p.restored()
		p.shows("status 0")
	}
}

func TestTopIntoAPipe(t *testing.T) {
	need.Root(t)
	ring := startRingwriter(t)
	top := harness.Start(t, harness.QtraceWithRaceDetector(t), "top", "-p", ring.ID(), "--interval", "50ms")
	top.Await("1 queue buffer")
	writePages(ring, 25)
	top.Await(`qp 17 sq "tx" +\S+ +25 `)
	harness.Must(t, top.Process.Signal(syscall.SIGTERM))
	harness.Must(t, top.Wait())
	if strings.Contains(string(top.Output), "\x1b") {
		t.Errorf("escape sequences went into a pipe:\n%q", top.Output)
	}
}

func TestColourOnlyOnATerminal(t *testing.T) {
	harness.Qtrace(t)
	sample, err := filepath.Abs(sampleBefore)
	harness.Must(t, err)
	p := openPane(t)
	for i, c := range []struct {
		command string
		colour  bool
	}{{"qtrace report %s", true}, {"NO_COLOR=1 qtrace report %s", false}, {"qtrace report %s | cat", false}} {
		p.press("clear; "+fmt.Sprintf(c.command, sample)+fmt.Sprintf("; echo done $((%d))", i), "Enter")
		p.shows(fmt.Sprintf("^done %d", i), "datapath-fault")
		if screen := p.tmux("capture-pane", "-p", "-e"); strings.Contains(screen, "\x1b[") != c.colour {
			t.Errorf("%s: want colour %t, got\n%q", c.command, c.colour, screen)
		}
	}
}
