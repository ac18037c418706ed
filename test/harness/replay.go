package harness

import (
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
