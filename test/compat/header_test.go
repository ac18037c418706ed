package compat

import (
	"bufio"
	"io"
	"os/exec"
	"path/filepath"
	"testing"

	"qtrace/internal/need"
)

// buildAnnouncer compiles a program that uses every released name of qtrace.h.
func buildAnnouncer(t *testing.T) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "announcer")
	gcc := exec.Command(need.Program(t, "gcc"), "-std=c11", "-D_DEFAULT_SOURCE", "-Wall", "-Werror", "-pthread",
		"-I../../include", "-o", program, "testdata/announcer.c")
	if out, err := gcc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

type announcer struct {
	*exec.Cmd
	input io.Closer
}

// startAnnouncer returns once the program has announced its ring.
func startAnnouncer(t *testing.T) announcer {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), buildAnnouncer(t))
	input, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test has killed it
	_, err = bufio.NewReader(out).ReadString('\n')
	must(t, err)
	return announcer{cmd, input}
}

func TestHeader(t *testing.T) { startAnnouncer(t) }
