package harness

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"qtrace/test/guest"
)

var builds sync.Map // by name, a func() (string, error) that builds once

func buildOnce(t testing.TB, name string, build func() (string, error)) string {
	t.Helper()
	once, _ := builds.LoadOrStore(name, sync.OnceValues(build))
	path, err := once.(func() (string, error))()
	Must(t, err)
	return path
}

// GoProgram builds a Go package of this module once, and returns the host path
// of the program, which is named after the package's folder.
func GoProgram(t testing.TB, pkg string) string {
	t.Helper()
	return buildOnce(t, pkg, func() (string, error) { return goBuild(filepath.Base(pkg), "CGO_ENABLED=0", "build", pkg) })
}

// GoTests is GoProgram for the tests of a package. The program's name ends in ".test".
func GoTests(t testing.TB, pkg string) string {
	t.Helper()
	name := filepath.Base(pkg) + ".test"
	return buildOnce(t, name, func() (string, error) { return goBuild(name, "CGO_ENABLED=0", "test", "-c", "-vet=off", pkg) })
}

func goBuild(name, cgo, verb string, args ...string) (string, error) {
	path := filepath.Join(BinDir, name)
	cmd := exec.Command("go", append([]string{verb, "-o", path}, args...)...)
	cmd.Env = append(cmd.Environ(), cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return path, nil
}

// Qtrace returns the host path of qtrace, built from this checkout as the Makefile builds it.
func Qtrace(t testing.TB) string {
	t.Helper()
	return buildOnce(t, "qtrace", func() (string, error) {
		return goBuild("qtrace", "CGO_ENABLED=0", "build", "-ldflags=-E=qtrace/probes/internal/entry.start", "qtrace/cmd/qtrace")
	})
}

// PlainQtrace is Qtrace as go install builds it.
func PlainQtrace(t testing.TB) string {
	t.Helper()
	return buildOnce(t, "qtrace-plain", func() (string, error) { return goBuild("qtrace-plain", "CGO_ENABLED=0", "build", "qtrace/cmd/qtrace") })
}

// QtraceWithRaceDetector is Qtrace built with -race. It exits with status 66 after a race.
func QtraceWithRaceDetector(t testing.TB) string {
	t.Helper()
	return buildOnce(t, "qtrace-race", func() (string, error) {
		return goBuild("qtrace-race", "CGO_ENABLED=1", "build", "-race", "qtrace/cmd/qtrace")
	})
}

// Workload builds workloads/NAME.c or NAME.cc once, and returns its host path.
// A comment line " * build: FLAGS" in the source adds compiler flags.
func Workload(t testing.TB, name string) string {
	t.Helper()
	return buildOnce(t, name, func() (string, error) { return guest.BuildWorkload(name, BinDir) })
}

// RDMACore returns what to put before a guest command so that it uses an
// rdma-core version: "44", which is Debian's, "63.1" or "64.0".
func RDMACore(t testing.TB, version string) string {
	t.Helper()
	if version == "44" {
		return ""
	}
	lib, err := guest.RDMACore(version)
	Must(t, err)
	return "LD_LIBRARY_PATH=" + guest.Quote(lib) + " "
}
