package guest

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"

	"qtrace/test/guest/internal/wire"
)

// Result is what a command printed, and how it ended.
type Result struct {
	Stdout, Stderr string
	Status         int // 128 plus the signal, if one killed it
}

func (r Result) String() string {
	return fmt.Sprintf("status %d\nstdout:\n%s\nstderr:\n%s", r.Status, r.Stdout, r.Stderr)
}

// Job is a command that runs in the background of a guest.
type Job struct {
	guest  *Guest
	id     int
	script string

	mu             sync.Mutex
	changed        chan struct{} // closed and replaced at every update
	pid, status    int
	stdout, stderr strings.Builder
	exited         bool
}

// Run runs a bash script with no input and waits for it. A status other than
// 0 is no error.
func (g *Guest) Run(ctx context.Context, script string) (Result, error) {
	job := g.Start(script)
	job.CloseInput()
	return job.Wait(ctx)
}

// Start starts a bash script in a session of its own.
func (g *Guest) Start(script string) *Job {
	g.mu.Lock()
	g.lastJob++
	job := &Job{guest: g, id: g.lastJob, script: script, changed: make(chan struct{})}
	g.jobs[job.id] = job
	g.mu.Unlock()
	g.send(wire.Request{Job: job.id, Script: " " + script})
	return job
}

func (j *Job) update(reply wire.Reply) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pid = max(j.pid, reply.PID)
	j.stdout.Write(reply.Stdout)
	j.stderr.Write(reply.Stderr)
	j.exited, j.status = reply.Exited, reply.Status
	close(j.changed)
	j.changed = make(chan struct{})
}

// until waits for a condition, which it evaluates under the job's lock.
func (j *Job) until(ctx context.Context, what string, holds func() bool) (Result, error) {
	for {
		j.mu.Lock()
		result := Result{j.stdout.String(), j.stderr.String(), j.status}
		ok, exited, changed := holds(), j.exited, j.changed
		j.mu.Unlock()
		if ok {
			return result, nil
		}
		if exited {
			return result, fmt.Errorf("%s: ended before %s: %s", j.script, what, result)
		}
		select {
		case <-changed:
		case <-j.guest.stopped:
			return result, fmt.Errorf("%s: %w", j.script, j.guest.stopReason())
		case <-ctx.Done():
			j.Kill()
			return result, fmt.Errorf("%s: waiting for %s: %w\n%s%s", j.script, what, ctx.Err(), result.Stdout, result.Stderr)
		}
	}
}

// Wait waits for the job to end. Like Await and PID, it kills the job if the
// context ends first.
func (j *Job) Wait(ctx context.Context) (Result, error) {
	return j.until(ctx, "its end", func() bool { return j.exited })
}

// Await waits until the job has printed text on either stream, and returns its
// output so far.
func (j *Job) Await(ctx context.Context, text string) (Result, error) {
	return j.until(ctx, fmt.Sprintf("the output %q", text), func() bool {
		return strings.Contains(j.stdout.String(), text) || strings.Contains(j.stderr.String(), text)
	})
}

// PID returns the shell's process ID in the guest. A script that is one simple
// command, or ends with exec, takes that ID over.
func (j *Job) PID(ctx context.Context) (int, error) {
	var pid int
	_, err := j.until(ctx, "its start", func() bool { pid = j.pid; return pid != 0 })
	return pid, err
}

// Input writes a short text to the job's standard input.
func (j *Job) Input(text string) { j.guest.send(wire.Request{Job: j.id, Stdin: []byte(text)}) }

// CloseInput closes the job's standard input.
func (j *Job) CloseInput() { j.guest.send(wire.Request{Job: j.id, EOF: true}) }

// Signal signals the process that PID names.
func (j *Job) Signal(signal syscall.Signal) { j.guest.send(wire.Request{Job: j.id, Signal: signal}) }

// Kill kills the job's whole process group, unless the job has ended.
func (j *Job) Kill() {
	j.mu.Lock()
	exited := j.exited
	j.mu.Unlock()
	if !exited {
		j.guest.send(wire.Request{Job: j.id, Kill: true})
	}
}
