package harness

import (
	"bytes"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"
)

// Run runs a program on this machine that must exit with the given status.
func Run(t testing.TB, status int, program string, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		t.Fatalf("%s: want status %d, got %v\n%s%s", cmd, status, err, &out, &errs)
	}
	return out.String(), errs.String()
}

// Program is a program on this machine that is killed when the test ends.
type Program struct {
	*exec.Cmd
	T     testing.TB
	Input io.WriteCloser

	mu     sync.Mutex
	Output []byte // standard output and error
	read   int    // how much of it Await has consumed
}

// Start starts a program in the background.
func Start(t testing.TB, program string, args ...string) *Program {
	t.Helper()
	d := &Program{Cmd: exec.CommandContext(t.Context(), program, args...), T: t}
	d.Stdout, d.Stderr, d.WaitDelay = d, d, time.Second
	var err error
	d.Input, err = d.StdinPipe()
	Must(t, err)
	Must(t, d.Start())
	t.Cleanup(func() { _ = d.Wait() }) // the end of the test's context has killed it
	return d
}

// Write collects the program's output.
func (d *Program) Write(data []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.Output = append(d.Output, data...)
	return len(data), nil
}

// Await waits for the next match of a pattern in the output, and returns its last group.
func (d *Program) Await(pattern string) (group string) {
	d.T.Helper()
	expression := regexp.MustCompile(pattern)
	Eventually(d.T, func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		rest := d.Output[d.read:]
		at := expression.FindSubmatchIndex(rest)
		if at == nil {
			return fmt.Errorf("%s never printed %q:\n%s", d.Cmd, pattern, d.Output)
		}
		group = string(rest[at[len(at)-2]:at[len(at)-1]])
		d.read += at[1]
		return nil
	})
	return group
}

// ID returns the process id as text.
func (d *Program) ID() string { return strconv.Itoa(d.Process.Pid) }
