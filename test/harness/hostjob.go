package harness

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"qtrace/test/guest"
)

// hostJob is a GuestJob on this machine.
type hostJob struct {
	t     testing.TB
	cmd   *exec.Cmd
	input io.WriteCloser

	mu             sync.Mutex
	changed        *sync.Cond
	stdout, stderr strings.Builder
	ended          bool
}

type hostStream struct {
	job  *hostJob
	text *strings.Builder
}

func (s hostStream) Write(data []byte) (int, error) {
	s.job.mu.Lock()
	defer s.job.mu.Unlock()
	s.job.changed.Broadcast()
	return s.text.Write(data)
}

func startOnHost(t testing.TB, dir, script string) *hostJob {
	t.Helper()
	j := &hostJob{t: t, cmd: exec.Command("bash", "-c", script)}
	j.changed = sync.NewCond(&j.mu)
	j.cmd.Dir, j.cmd.Env = dir, append(os.Environ(), "PATH="+BinDir+":"+os.Getenv("PATH")+":/usr/sbin")
	j.cmd.Stdout, j.cmd.Stderr = hostStream{j, &j.stdout}, hostStream{j, &j.stderr}
	j.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// With a pipe of its own, the input outlives a shell whose children read on.
	theirs, ours, err := os.Pipe()
	Must(t, err)
	j.cmd.Stdin, j.input = theirs, ours
	Must(t, j.cmd.Start())
	Must(t, theirs.Close())
	go func() {
		_ = j.cmd.Wait() // Wait reads the status
		j.mu.Lock()
		defer j.mu.Unlock()
		j.ended = true
		j.changed.Broadcast()
	}()
	t.Cleanup(func() {
		j.CloseInput()
		j.kill()
		j.Wait()
	})
	return j
}

func (j *hostJob) kill() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.ended {
		_ = syscall.Kill(-j.PID(), syscall.SIGKILL)
	}
}

func (j *hostJob) Input(text string) { _, _ = io.WriteString(j.input, text) }

func (j *hostJob) CloseInput() { _ = j.input.Close() }

func (j *hostJob) Signal(signal syscall.Signal) { _ = j.cmd.Process.Signal(signal) }

func (j *hostJob) PID() int { return j.cmd.Process.Pid }

func (j *hostJob) until(holds func() bool) (result guest.Result, held bool) {
	defer time.AfterFunc(commandTimeout, j.kill).Stop()
	j.mu.Lock()
	defer j.mu.Unlock()
	for !holds() && !j.ended {
		j.changed.Wait()
	}
	result = guest.Result{Stdout: j.stdout.String(), Stderr: j.stderr.String()}
	if j.ended {
		status := j.cmd.ProcessState.Sys().(syscall.WaitStatus)
		if result.Status = status.ExitStatus(); status.Signaled() {
			result.Status = 128 + int(status.Signal())
		}
	}
	return result, holds()
}

func (j *hostJob) Await(text string) guest.Result {
	j.t.Helper()
	result, held := j.until(func() bool {
		return strings.Contains(j.stdout.String(), text) || strings.Contains(j.stderr.String(), text)
	})
	if !held {
		j.t.Fatalf("%s: ended before the output %q: %s", j.cmd.Args[2], text, result)
	}
	return result
}

func (j *hostJob) Wait() guest.Result {
	result, _ := j.until(func() bool { return j.ended })
	return result
}

// Usage returns the resources that a job on this machine used until it ended.
func Usage(job Job) *syscall.Rusage {
	return job.(*hostJob).cmd.ProcessState.SysUsage().(*syscall.Rusage)
}
