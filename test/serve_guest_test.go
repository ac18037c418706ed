package test

import (
	"fmt"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
)

// The modes that look at every process of a host are tested only here, in a guest.
func TestHostWideModes(t *testing.T) {
	l := newLab(t, guest.Config{})
	l.workloads("ringwriter", "lap")
	const group = "/sys/fs/cgroup/wide"
	l.run("mkdir " + group + " && cp $(command -v ringwriter) /tmp/chosen")
	l.undo("rmdir " + group + "; rm /tmp/chosen")
	// Each lap is a power of two, so that a sum says which were counted.
	early := func(script string) guestJob {
		j := l.start(script + " -i")
		j.await("ready")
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
		{"pids", fmt.Sprintf("-p %d -p %d", plain.pid(), grouped.pid()), 1 + 4},
	}
	var tracers []guestJob
	for _, s := range selections {
		tracers = append(tracers, l.start(fmt.Sprintf("exec qtrace attach %s --format json -o %s.json --record %[2]s.qt", s.flags, s.name)))
		tracers[len(tracers)-1].await("tracing")
	}
	serve, top := l.start("exec qtrace serve"), l.start("exec qtrace top")
	serve.await("http://127.0.0.1:9747/metrics")
	top.await("3 queue buffers")

	late := []guestJob{early("exec ringwriter"), early("exec /tmp/chosen"), early("echo $$ >" + group + "/cgroup.procs; exec ringwriter")}
	top.await("6 queue buffers")
	// A tracer has three perf events for each process that it has found.
	awaitFound := func(tracer guestJob, processes int) {
		l.run(fmt.Sprintf("until [ $(ls -l /proc/%d/fd | grep -c perf_event) = %d ]; do sleep 0.3; done", tracer.pid(), 3*processes))
	}
	for tracer, processes := range map[guestJob]int{tracers[0]: 6, tracers[1]: 2, tracers[2]: 2, serve: 6, top: 6} {
		awaitFound(tracer, processes)
	}
	for i, j := range append([]guestJob{plain, named, grouped}, late...) {
		j.Input(strconv.Itoa(1<<i) + "\n")
		j.await("faults " + strconv.Itoa(1<<i))
	}
	top.await("63 faults in the data path so far")
	exports := func(patterns ...string) {
		t.Helper()
		eventually(t, func() error {
			return lacking(l.run(`exec 3<>/dev/tcp/127.0.0.1/9747; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3`).Stdout, patterns...)
		})
	}
	exports(`^qtrace_faults_total\{cause="first-touch",device="none",kind="sq",phase="datapath",verb="none"\} 63$`, `^qtrace_processes 6$`)

	for i, s := range selections {
		tracers[i].Signal(syscall.SIGINT)
		if result := tracers[i].wait(); result.Status != 0 {
			t.Fatalf("attach %s: %s", s.flags, result)
		}
		report := parseReport(t, l.read(s.name+".json"))
		requireSameReplay(t, filepath.Join(l.dir, s.name+".qt"), report.raw, "")
		if got := report.datapath("sq"); got != s.faults {
			t.Errorf("attach %s: %d faults, want %d\n%s", s.flags, got, s.faults, report.raw)
		}
	}

	for _, j := range append(late, plain, named, grouped) {
		j.CloseInput()
		j.wait()
	}
	awaitFound(serve, 0)
	lap := l.start("exec lap -w hns_0")
	lap.await("ready")
	awaitFound(serve, 1)
	lap.Input("\n")
	exports(`^qtrace_faults_total\{cause="write-protect",device="hns_0",kind="sq",phase="datapath",verb="post_send"\} 128$`, `^qtrace_processes 0$`)
}

func TestAProcessThatEndsBeforeItIsFound(t *testing.T) {
	l := newLab(t, eitherKernel)
	l.workloads("ringwriter", "swarm")
	s := l.site()
	const groups = "/sys/fs/cgroup/"
	s.run("cd " + groups + " && mkdir restarted moved restart parents")
	l.undo("cd " + groups + " && rmdir restarted/below restarted moved restart parents")
	parent := l.start("echo $$ >" + groups + "parents/cgroup.procs; echo ready; read -r; swarm </dev/null; true")
	parent.await("ready")
	missed := map[string]bool{
		"--all": true, "--name ringwriter": true, "--cgroup restarted": true, "--cgroup moved": true,
		// Nothing ran in the one. In the other, children of a traced process come and go.
		"--cgroup restart": false, "--cgroup parents": false,
	}
	tracers := map[string]watcher{}
	for selection := range missed {
		file := fmt.Sprint(len(tracers), ".json")
		tracers[selection] = watcher{s.start("exec qtrace attach --hooks tracepoint --format json -o " + file + " " + selection), s, file}
	}
	for _, tracer := range tracers {
		tracer.await("tracing")
		s.freeze(tracer)
	}
	// A service that restarts has a new cgroup of the old name. The second process moves, and has no exec after that.
	s.run("cd " + groups + " && rmdir restarted && mkdir -p restarted/below && echo $$ >restarted/below/cgroup.procs && exec ringwriter")
	s.run("echo $$ >" + groups + "moved/cgroup.procs")
	parent.Input("\n")
	parent.wait()
	for selection, tracer := range tracers {
		tracer.Signal(syscall.SIGCONT)
		if r := tracer.stop(0); mentions(r.Incomplete, "ended before") != missed[selection] {
			t.Errorf("%s is incomplete for %q", selection, r.Incomplete)
		}
	}
}

func TestRecordingsInTheGuest(t *testing.T) {
	l := newLab(t, eitherKernel)
	l.workloads("ringwriter")

	l.sub("full disk", func(t *testing.T, l *lab) {
		l.run("mkdir /tmp/small && mount -t tmpfs -o size=8k none /tmp/small")
		l.undo("umount /tmp/small && rmdir /tmp/small")
		ring := l.start("exec ringwriter -i -p 20000")
		ring.await("ready")
		tracer := l.start(fmt.Sprintf("exec qtrace attach -p %d --record /tmp/small/ring.qt --format json", ring.pid()))
		tracer.await("tracing")
		ring.Input("10\n")
		eventually(t, func() error {
			return lacking(l.try("qtrace report /tmp/small/ring.qt").Stdout, "10 faults in the data path")
		})
		ring.Input("19990\n")
		ring.CloseInput()
		result := tracer.wait()
		must(t, lacking(result.Stderr, "write the recording: .*no space left"))
		if live := parseReport(t, []byte(result.Stdout)); result.Status != 1 || live.datapath("sq") != 20000 {
			t.Errorf("want status 1 and the whole live report, got %s", result)
		}
		if kept := parseReport(t, []byte(l.run("qtrace report /tmp/small/ring.qt --format json").Stdout)); kept.Complete || kept.datapath("sq") < 10 {
			t.Errorf("want an incomplete report with the first faults:\n%s", kept.raw)
		}
	})

	l.sub("sudo", func(t *testing.T, l *lab) {
		need.Program(t, "sudo")
		l.run("mkdir -m 777 /tmp/home && mount -t tmpfs -o mode=755 none /etc/sudoers.d && echo 'nobody ALL=NOPASSWD: ALL' >/etc/sudoers.d/nobody")
		l.undo("umount /etc/sudoers.d; rm -r /tmp/home")
		result := l.run(`cd /tmp/home && setpriv --reuid nobody --regid nogroup --clear-groups sh -ec "umask 0
			sudo $(command -v qtrace) run --record ring.qt -o ring.txt -- $(command -v ringwriter)
			stat -c '%n %a %U:%G' ring.*; qtrace report ring.qt"`)
		must(t, lacking(result.Stdout, "^ring.qt 600 nobody:nogroup$", "^ring.txt 600 nobody:nogroup$", "^64 faults in the data path"))
	})
}
