package packaging

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"qtrace/internal/need"
)

// checkCompletion presses Tab in a real shell, and has the shell echo the line that results.
func checkCompletion(t *testing.T, root, setUp, name string, args ...string) {
	dir := t.TempDir()
	shell(t, dir, "mkdir types; touch trace.qt")
	cmd := exec.Command(need.Program(t, name), append(args, "-i")...)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "TERM=dumb", "PATH=" + root + "/usr/bin:" + os.Getenv("PATH")}
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 50, Cols: 500})
	if err != nil {
		t.Fatal(err)
	}
	hang := time.AfterFunc(2*time.Minute, func() { _ = cmd.Process.Kill() })
	defer func() {
		hang.Stop()
		_, _, _ = cmd.Process.Kill(), cmd.Wait(), terminal.Close()
	}()
	lines := bufio.NewScanner(terminal)
	enter := func(keys string) string {
		if _, err := terminal.WriteString(keys + "\n"); err != nil {
			t.Fatal(err)
		}
		for lines.Scan() {
			if _, echoed, ok := strings.Cut(lines.Text(), "=42="); ok {
				return strings.TrimSpace(echoed)
			}
		}
		t.Fatalf("no answer to %q", keys)
		return ""
	}
	const echo = "echo +=$((6*7))= "
	enter(setUp + "; " + echo)

	for _, test := range [][2]string{
		{"att", "attach"},
		{"help ver", "help ver"}, // verify or version
		{"help doc", "help doctor"},
		{"run --fail", "run --fail-on"},
		{"run --format mark", "run --format markdown"},
		{"verify --format mark", "verify --format mark"},
		{"run --hooks=kp", "run --hooks=kprobe"},
		{"run --latency=f", "run --latency=false"},
		{"attach --kind sq,door", "attach --kind sq,doorbell"},
		{"attach --verb=poll_cq,post_sr", "attach --verb=poll_cq,post_srq_recv"},
		{"ls --fail-on cold", "ls --fail-on cold-buffer"},
		{"ls --fail-on regr", "ls --fail-on regr"},
		{"diff --fail-on error,regr", "diff --fail-on error,regression"},
		{"top --sort sta", "top --sort stall"},
		{"verify laz", "verify lazy"},
		{"verify --chi", "verify --chi"}, // hidden
		{"explain stale", "explain stale-pin"},
		{"completion z", "completion zsh"},
		{"report --events tr", "report --events trace.qt"},
		{"run -o tr", "run -o trace.qt"},
		{"run --btf t", "run --btf types"},
		{"run --user roo", "run --user root"},
		{"run --events -- sha256s", "run --events -- sha256sum"},
		{"run -- cat tr", "run -- cat trace.qt"},
	} {
		const lineStart = "\x01"
		if got := strings.TrimSuffix(enter("qtrace "+test[0]+"\t"+lineStart+echo), "/"); got != "qtrace "+test[1] {
			t.Errorf("%q becomes %q, want %q", test[0], got, test[1])
		}
	}
}
