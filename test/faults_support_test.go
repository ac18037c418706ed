package test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"qtrace/internal/need"
	"qtrace/test/guest"
)

// site is where a test runs its scripts: this machine or a guest. Either has
// qtrace and strain on the PATH.
type site struct {
	t     testing.TB
	dir   string
	start func(script string) siteJob
}

// siteJob is a script that runs in the background.
type siteJob interface {
	Input(text string)
	CloseInput()
	Signal(syscall.Signal)
	await(text string) guest.Result
	wait() guest.Result
	pid() int
}

func (l *lab) site() site {
	l.t.Helper()
	l.workloads("strain")
	return site{l.t, l.dir, func(script string) siteJob { return l.start(script) }}
}

func localSite(t testing.TB) site {
	t.Helper()
	need.Root(t)
	qtraceBinary(t)
	workload(t, "strain")
	dir, err := os.MkdirTemp(binDir, "site-") //nolint:usetesting // other users must be able to enter it
	must(t, err)
	must(t, os.Chmod(dir, 0o755))
	return site{t, dir, func(script string) siteJob { return startLocal(t, dir, script) }}
}

func (s site) run(script string) string {
	s.t.Helper()
	job := s.start(script)
	job.CloseInput()
	result := job.wait()
	if result.Status != 0 {
		s.t.Fatalf("%s\n%s", script, result)
	}
	return result.Stdout
}

// localJob is a guestJob on this machine.
type localJob struct {
	t     testing.TB
	cmd   *exec.Cmd
	input io.WriteCloser

	mu             sync.Mutex
	changed        *sync.Cond
	stdout, stderr strings.Builder
	ended          bool
}

type localStream struct {
	job  *localJob
	text *strings.Builder
}

func (s localStream) Write(data []byte) (int, error) {
	s.job.mu.Lock()
	defer s.job.mu.Unlock()
	s.job.changed.Broadcast()
	return s.text.Write(data)
}

func startLocal(t testing.TB, dir, script string) *localJob {
	t.Helper()
	j := &localJob{t: t, cmd: exec.Command("bash", "-c", script)}
	j.changed = sync.NewCond(&j.mu)
	j.cmd.Dir, j.cmd.Env = dir, append(os.Environ(), "PATH="+binDir+":"+os.Getenv("PATH")+":/usr/sbin")
	j.cmd.Stdout, j.cmd.Stderr = localStream{j, &j.stdout}, localStream{j, &j.stderr}
	j.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// With a pipe of its own, the input outlives a shell whose children read on.
	theirs, ours, err := os.Pipe()
	must(t, err)
	j.cmd.Stdin, j.input = theirs, ours
	must(t, j.cmd.Start())
	must(t, theirs.Close())
	go func() {
		_ = j.cmd.Wait() // wait reads the status
		j.mu.Lock()
		defer j.mu.Unlock()
		j.ended = true
		j.changed.Broadcast()
	}()
	t.Cleanup(func() {
		j.CloseInput()
		j.kill()
		j.wait()
	})
	return j
}

func (j *localJob) kill() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.ended {
		_ = syscall.Kill(-j.pid(), syscall.SIGKILL)
	}
}

func (j *localJob) Input(text string)            { _, _ = io.WriteString(j.input, text) }
func (j *localJob) CloseInput()                  { _ = j.input.Close() }
func (j *localJob) Signal(signal syscall.Signal) { _ = j.cmd.Process.Signal(signal) }
func (j *localJob) pid() int                     { return j.cmd.Process.Pid }

func (j *localJob) until(holds func() bool) (result guest.Result, held bool) {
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

func (j *localJob) await(text string) guest.Result {
	j.t.Helper()
	result, held := j.until(func() bool {
		return strings.Contains(j.stdout.String(), text) || strings.Contains(j.stderr.String(), text)
	})
	if !held {
		j.t.Fatalf("%s: ended before the output %q: %s", j.cmd.Args[2], text, result)
	}
	return result
}

func (j *localJob) wait() guest.Result {
	result, _ := j.until(func() bool { return j.ended })
	return result
}

// subject is a workload that speaks as strain does.
type subject struct {
	siteJob
	site site
	id   int // its process id, as it sees it
	tag  int
}

// subject runs a script that starts such a workload, under qtrace or not.
func (s site) subject(script string) *subject {
	s.t.Helper()
	w := &subject{siteJob: s.start(script), site: s}
	w.id = w.answer()
	return w
}

// do has the workload carry out a command, and returns its count.
func (w *subject) do(format string, args ...any) int {
	w.site.t.Helper()
	w.tag++
	w.Input(fmt.Sprintf("%d %s\n", w.tag, fmt.Sprintf(format, args...)))
	return w.answer()
}

func (w *subject) answer() int {
	w.site.t.Helper()
	end := fmt.Sprintf(" #%d\n", w.tag)
	before, _, _ := strings.Cut(w.await(end).Stdout, end)
	count, err := strconv.Atoi(before[strings.LastIndex(before, "\n")+1:])
	must(w.site.t, err)
	return count
}

// kernelFaults is the kernel's count for all the workload's threads, past and present.
func (w *subject) kernelFaults() int {
	w.site.t.Helper()
	var minor, major int
	_, err := fmt.Sscan(w.site.run(fmt.Sprintf("read -r -a stat </proc/%d/stat; echo ${stat[9]} ${stat[11]}", w.id)), &minor, &major)
	must(w.site.t, err)
	return minor + major
}

// finish ends a workload, and with it any `qtrace run` around it.
func (w *subject) finish(status int) {
	w.site.t.Helper()
	w.CloseInput()
	if result := w.wait(); result.Status != status {
		w.site.t.Fatalf("want status %d, got %s", status, result)
	}
}

// watcher is a `qtrace attach`.
type watcher struct {
	siteJob
	site site
	file string
}

// watch returns once the tracer says that it traces. prefix comes before the word qtrace.
func (s site) watch(prefix, flags string, pid int) watcher {
	s.t.Helper()
	w := s.startWatching(prefix, flags, pid)
	w.await("tracing")
	return w
}

func (s site) startWatching(prefix, flags string, pid int) watcher {
	s.t.Helper()
	file, err := os.CreateTemp(s.dir, "*.json")
	must(s.t, err)
	must(s.t, file.Chmod(0o666))
	must(s.t, file.Close())
	name := filepath.Base(file.Name())
	return watcher{s.start(fmt.Sprintf("exec %s qtrace attach -p %d --format json %s >%s", prefix, pid, flags, name)), s, name}
}

// stop interrupts the tracer, which must end with the status.
func (w watcher) stop(status int) *strainReport {
	w.site.t.Helper()
	w.Signal(syscall.SIGINT)
	return w.ended(status)
}

func (w watcher) ended(status int) *strainReport {
	w.site.t.Helper()
	if result := w.wait(); result.Status != status {
		w.site.t.Fatalf("attach: want status %d, got %s", status, result)
	}
	return w.site.report(w.file)
}

// strainReport has the fields beyond the contract that these tests need.
type strainReport struct {
	*jsonReport
	t    testing.TB
	more struct {
		Processes []struct{ Cgroup string }
		Buffers   []struct{ Folded int }
	}
}

func (s site) report(name string) *strainReport {
	s.t.Helper()
	data, err := os.ReadFile(filepath.Join(s.dir, name))
	must(s.t, err)
	r := &strainReport{jsonReport: parseReport(s.t, data), t: s.t}
	must(s.t, json.Unmarshal(data, &r.more))
	return r
}

// exact requires a complete report with so many data-path faults on buffers of the kinds.
func (r *strainReport) exact(faults int, kinds ...string) {
	r.t.Helper()
	r.requireComplete(r.t)
	if got := r.datapath(kinds...); got != faults || faults == 0 {
		r.t.Fatalf("%d faults on %s, and the workload counted %d; warnings: %q", got, kinds, faults, r.Warnings)
	}
}

// count returns the number of buffers of a kind, those that were summed up included.
func (r *strainReport) count(kind string) (buffers int) {
	for i, b := range r.Buffers {
		if b.Kind == kind {
			buffers += max(1, r.more.Buffers[i].Folded)
		}
	}
	return buffers
}

// calledFrom requires that all the faults on the one send queue have a call site with this text.
func (r *strainReport) calledFrom(text string) {
	r.t.Helper()
	queues := r.ofKind("sq")
	if len(queues) != 1 || len(queues[0].sites()) == 0 {
		r.t.Fatalf("want one send queue with call sites, got %+v", queues)
	}
	for site := range queues[0].sites() {
		if !strings.Contains(site, text) {
			r.t.Errorf("the call site is %q, want %q", site, text)
		}
	}
}
