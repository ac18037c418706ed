package inguest

import (
	"fmt"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// The modes that look at every process of a host are tested only here, in a guest.
func TestHostWideModes(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("ringwriter", "lap")
	const group = "/sys/fs/cgroup/wide"
	g.Run("mkdir " + group + " && cp $(command -v ringwriter) /tmp/chosen")
	g.Undo("rmdir " + group + "; rm /tmp/chosen")
	// Each lap is a power of two, so that a sum says which were counted.
	early := func(script string) harness.GuestJob {
		j := g.Start(script + " -i")
		j.Await("ready")
		return j
	}
	plain, named, grouped := early("exec ringwriter"), early("exec /tmp/chosen"), early("echo $$ >"+group+"/cgroup.procs; exec ringwriter")

	selections := []struct {
		name, flags string
		faults      int
	}{
		{"all", "--all", 1 + 2 + 4 + 8 + 16 + 32},
		{"name", "--name chosen", 2 + 16},
		{"cgroup", "--cgroup /wide", 4 + 32},
		{"pids", fmt.Sprintf("-p %d -p %d", plain.PID(), grouped.PID()), 1 + 4},
	}
	var tracers []harness.GuestJob
	for _, s := range selections {
		tracers = append(tracers, g.Start(fmt.Sprintf("exec qtrace attach %s --hooks tracepoint --format json -o %s.json --record %[2]s.qt", s.flags, s.name)))
		tracers[len(tracers)-1].Await("tracing")
	}
	serve, top := g.Start("exec qtrace serve"), g.Start("exec qtrace top --hooks tracepoint")
	serve.Await("http://127.0.0.1:9747/metrics")
	top.Await("3 queue buffers")

	late := []harness.GuestJob{early("exec ringwriter"), early("exec /tmp/chosen"), early("echo $$ >" + group + "/cgroup.procs; exec ringwriter")}
	top.Await("6 queue buffers")
	// A tracer has four perf events for each process that it has found.
	awaitFound := func(tracer harness.GuestJob, processes int) {
		g.Run(fmt.Sprintf("until [ $(ls -l /proc/%d/fd | grep -c perf_event) = %d ]; do sleep 0.3; done", tracer.PID(), 4*processes))
	}
	for tracer, processes := range map[harness.GuestJob]int{tracers[0]: 6, tracers[1]: 2, tracers[2]: 2, serve: 6, top: 6} {
		awaitFound(tracer, processes)
	}
	for i, j := range append([]harness.GuestJob{plain, named, grouped}, late...) {
		j.Input(strconv.Itoa(1<<i) + "\n")
		j.Await("faults " + strconv.Itoa(1<<i))
	}
	top.Await("63 faults in the data path so far")
	exports := func(patterns ...string) {
		t.Helper()
		harness.Eventually(t, func() error {
			return harness.Match(g.Run(`exec 3<>/dev/tcp/127.0.0.1/9747; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3`).Stdout, patterns...)
		})
	}
	exports(`^qtrace_faults_total\{cause="first-touch",device="none",kind="sq",phase="datapath",verb="none"\} 63$`, `^qtrace_processes 6$`)

	for i, s := range selections {
		tracers[i].Signal(syscall.SIGINT)
		if result := tracers[i].Wait(); result.Status != 0 {
			t.Fatalf("attach %s: %s", s.flags, result)
		}
		report := harness.ParseReport(t, g.Read(s.name+".json"))
		harness.RequireSameReplay(t, filepath.Join(g.Dir, s.name+".qt"), report.Raw, "")
		if got := report.Datapath("sq"); got != s.faults {
			t.Errorf("attach %s: %d faults, want %d\n%s", s.flags, got, s.faults, report.Raw)
		}
	}

	for _, j := range append(late, plain, named, grouped) {
		j.CloseInput()
		j.Wait()
	}
	awaitFound(serve, 0)
	lap := g.Start("exec lap -w hns_0")
	lap.Await("ready")
	awaitFound(serve, 1)
	lap.Input("\n")
	exports(`^qtrace_faults_total\{cause="write-protect",device="hns_0",kind="sq",phase="datapath",verb="post_send"\} 128$`, `^qtrace_processes 0$`)
}

func TestAProcessThatEndsBeforeItIsFound(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("ringwriter", "swarm")
	m := g.Machine()
	const groups = "/sys/fs/cgroup/"
	m.Run("cd " + groups + " && mkdir restarted moved restart parents")
	g.Undo("cd " + groups + " && rmdir restarted/below restarted moved restart parents")
	parent := g.Start("echo $$ >" + groups + "parents/cgroup.procs; echo ready; read -r; swarm </dev/null; true")
	parent.Await("ready")
	missed := map[string]bool{
		"--all": true, "--name ringwriter": true, "--cgroup restarted": true, "--cgroup moved": true,
		// Nothing ran in the one. In the other, children of a traced process come and go.
		"--cgroup restart": false, "--cgroup parents": false,
	}
	tracers := map[string]harness.Attachment{}
	for selection := range missed {
		file := fmt.Sprint(len(tracers), ".json")
		tracers[selection] = harness.Attachment{Job: m.Start("exec qtrace attach --hooks tracepoint --format json -o " + file + " " + selection), Machine: m, File: file}
	}
	for _, tracer := range tracers {
		tracer.Await("tracing")
		m.Freeze(tracer)
	}
	// A service that restarts has a new cgroup of the old name. The second process moves, and has no exec after that.
	m.Run("cd " + groups + " && rmdir restarted && mkdir -p restarted/below && echo $$ >restarted/below/cgroup.procs && exec ringwriter")
	m.Run("echo $$ >" + groups + "moved/cgroup.procs")
	parent.Input("\n")
	parent.Wait()
	for selection, tracer := range tracers {
		tracer.Signal(syscall.SIGCONT)
		if r := tracer.Stop(0); harness.Mentions(r.Incomplete, "ended before") != missed[selection] {
			t.Errorf("%s is incomplete for %q", selection, r.Incomplete)
		}
	}
}
