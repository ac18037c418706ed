// Package need states what a test requires of the machine. Where that is
// missing the test skips and says why, except in CI, where it fails.
//
// The quick tier, which is go test -short, leaves out the tests that call Root or Slow.
package need

import (
	"os"
	"os/exec"
	"testing"
)

// Skip ends a test that cannot run on this machine.
func Skip(tb testing.TB, reason string) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatalf("cannot run, and CI may not skip: %s", reason)
	}
	tb.Skip(reason)
}

// Slow keeps a test out of the quick tier: it downloads, boots a guest, needs
// more than Go and a C compiler, or takes many seconds.
func Slow(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("not in the quick tier")
	}
}

// Root requires the test to run as root.
func Root(tb testing.TB) {
	tb.Helper()
	Slow(tb)
	if os.Geteuid() != 0 {
		Skip(tb, "needs root")
	}
}

// Program requires a program on PATH and returns its path.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Slow(tb)
		Skip(tb, "needs "+name+" on PATH; make test installs it")
	}
	return path
}
