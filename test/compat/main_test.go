package compat

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

var binDir string

var release = flag.String("release", "", "test the checkout in this `folder`, and make from it the lists that testdata lacks")

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "qtrace-compat-"); err != nil {
		panic(err)
	}
	status := m.Run()
	if err := os.RemoveAll(binDir); err != nil {
		panic(err)
	}
	os.Exit(status)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var buildQtrace = sync.OnceValue(func() error {
	build := exec.Command("go", "build", "-o", binDir, "qtrace/cmd/qtrace")
	build.Dir = *release
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build qtrace: %w\n%s", err, out)
	}
	return nil
})

func qtracePath(t *testing.T) string {
	t.Helper()
	must(t, buildQtrace())
	return filepath.Join(binDir, "qtrace")
}

// samples holds a folder for each format of recording.
const samples = "../testdata"

type result struct {
	stdout, stderr []byte
	status         int
}

// qtrace runs the qtrace of this checkout in the folder of the samples.
func qtrace(t *testing.T, args ...string) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(qtracePath(t), args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = samples, &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		must(t, err)
	}
	return result{stdout.Bytes(), stderr.Bytes(), cmd.ProcessState.ExitCode()}
}

// output is the standard output of a qtrace that must succeed.
func output(t *testing.T, args ...string) []byte {
	t.Helper()
	r := qtrace(t, args...)
	if r.status != 0 {
		t.Fatalf("qtrace %s: status %d\n%s", strings.Join(args, " "), r.status, r.stderr)
	}
	return r.stdout
}

func readFile(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return data
}

// readList returns the lines of a file in testdata, without its comments.
func readList(t *testing.T, name string) []string {
	t.Helper()
	lines := strings.Split(string(readFile(t, "testdata", name)), "\n")
	lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" || line[0] == '#' })
	if len(lines) == 0 {
		t.Fatalf("%s is empty", name)
	}
	return lines
}

// checkList requires each line of a file in testdata to be among the facts.
func checkList(t *testing.T, name string, facts []string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if _, err := os.Stat(path); err != nil && *release != "" {
		must(t, os.WriteFile(path, []byte(strings.Join(facts, "\n")+"\n"), 0o644))
	}
	for _, released := range readList(t, name) {
		if !slices.Contains(facts, released) {
			subject, _, _ := strings.Cut(released, " ")
			now := slices.DeleteFunc(slices.Clone(facts), func(fact string) bool { return !strings.HasPrefix(fact, subject+" ") })
			t.Errorf("released: %s\nnow: %q", released, now)
		}
	}
}
