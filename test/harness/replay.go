package harness

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Replay returns what `qtrace report ARGS` prints.
func Replay(t testing.TB, args ...string) string {
	t.Helper()
	stdout, _ := Run(t, 0, Qtrace(t), append([]string{"report"}, args...)...)
	return stdout
}

// AwaitRecorded waits until a running tracer has written an event that matches a pattern, in the jsonl
// format. A tracer writes its recording between rounds, so it has acted on all earlier events by then.
func AwaitRecorded(t testing.TB, recording, pattern string) {
	t.Helper()
	Eventually(t, func() error {
		events, _ := exec.Command(Qtrace(t), "report", "--format", "jsonl", recording).Output() // it fails until there is a first block
		return Match(string(events), pattern)
	})
}

var scopeFlag = regexp.MustCompile(`--(kind|verb)[ =](\S+)`)

// RequireSameReplay checks that a recording gives, byte for byte, the JSON
// report that a live trace with these flags wrote.
func RequireSameReplay(t testing.TB, recording string, live []byte, flags string) {
	t.Helper()
	args := []string{recording, "--format", "json"}
	for _, flag := range scopeFlag.FindAllStringSubmatch(flags, -1) {
		args = append(args, "--"+flag[1], flag[2])
	}
	if replay := Replay(t, args...); replay != string(live) {
		t.Errorf("replay differs from live (-live +replay):\n%s", cmp.Diff(string(live), replay))
	}
}
