// Package test holds the end-to-end tests. They know qtrace only as a user
// does: by its binary, its exit status and its JSON.
package test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
)

// binDir holds what this process has built. Every user may read it, for tests
// that drop root.
var binDir string

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "qtrace-test-"); err == nil {
		err = os.Chmod(binDir, 0o755)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	// A test that waits for its turn in a guest counts as running.
	flag.Parse()
	if err := flag.Set("test.parallel", "1000"); err != nil {
		panic(err)
	}
	status := m.Run()
	if err := errors.Join(closeGuests(), os.RemoveAll(binDir)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

// must ends the test on an error: with a skip if the machine lacks something,
// otherwise with a failure.
func must(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, guest.ErrUnavailable) {
		need.Skip(t, err.Error())
	} else if err != nil {
		t.Fatal(err)
	}
}

var builds sync.Map // by name, a func() (string, error) that builds once

func buildOnce(t testing.TB, name string, build func() (string, error)) string {
	t.Helper()
	once, _ := builds.LoadOrStore(name, sync.OnceValues(build))
	path, err := once.(func() (string, error))()
	must(t, err)
	return path
}

// goProgram builds a Go package of this module once, and returns the host path
// of the program, which is named after the package's folder.
func goProgram(t testing.TB, pkg string) string {
	t.Helper()
	return buildOnce(t, pkg, func() (string, error) {
		path := filepath.Join(binDir, filepath.Base(pkg))
		cmd := exec.Command("go", "build", "-o", path, pkg)
		cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build %s: %w\n%s", pkg, err, out)
		}
		return path, nil
	})
}

// qtraceBinary returns the host path of qtrace, built from this checkout.
func qtraceBinary(t testing.TB) string {
	t.Helper()
	return goProgram(t, "qtrace/cmd/qtrace")
}

// workload builds workloads/NAME.c or NAME.cc once, and returns its host path.
// A comment line " * build: FLAGS" in the source adds compiler flags.
func workload(t testing.TB, name string) string {
	t.Helper()
	return buildOnce(t, name, func() (string, error) { return guest.BuildWorkload(name, binDir) })
}

// rdmaCore returns what to put before a guest command so that it uses an
// rdma-core version: "44", which is Debian's, "63.1" or "64.0".
func rdmaCore(t testing.TB, version string) string {
	t.Helper()
	if version == "44" {
		return ""
	}
	lib, err := guest.RDMACore(version)
	must(t, err)
	return "LD_LIBRARY_PATH=" + guest.Quote(lib) + " "
}
