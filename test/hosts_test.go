package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
)

// isolated runs a script as process 1 of new PID and mount namespaces.
func isolated(script string) string {
	return "unshare --pid --fork --kill-child --mount --mount-proc bash -ec " + guest.Quote(script)
}

// onlyChild returns the id, as this machine sees it, of a job's one child.
func (s site) onlyChild(pid int) int {
	s.t.Helper()
	return int(parseNumber(s.t, strings.TrimSpace(s.run(fmt.Sprintf("cat /proc/%d/task/*/children", pid)))))
}

// The target's library has a path at which this machine has another.
func TestTargetInOtherNamespaces(t *testing.T) {
	need.Program(t, "unshare")
	contained := isolated("mount -t tmpfs none lib; cp inside.so lib/library.so; exec strain")
	prepare := func(s site) {
		s.run("mkdir lib")
		s.buildLibrary("lib/library.so", "of_the_host")
		s.buildLibrary("inside.so", "of_the_container")
	}
	check := func(r *strainReport, faults, pid int) {
		r.exact(faults, "sq")
		r.calledFrom("of_the_container")
		if got := r.ofKind("sq")[0].PID; got != pid {
			r.t.Errorf("the queue is of process %d, which the tracer knows as %d", got, pid)
		}
	}
	t.Run("run", func(t *testing.T) {
		s := localSite(t)
		prepare(s)
		w := s.subject(runToReport + "--events -- " + contained)
		pid := s.onlyChild(s.onlyChild(w.pid()))
		w.do("load 0 %s/lib/library.so", s.dir)
		faults := w.do("touch-by-library 10")
		// The files of a namespace go with its last process.
		w.await("of_the_container")
		w.finish(0)
		check(s.report("report.json"), faults, pid)
	})
	t.Run("attach", func(t *testing.T) {
		s := localSite(t)
		prepare(s)
		w := s.subject("exec " + contained)
		w.do("load 0 %s/lib/library.so", s.dir)
		pid := s.onlyChild(w.pid())
		tracer := s.watch("", "", pid)
		faults := w.do("touch-by-library 10")
		check(tracer.stop(0), faults, pid)
	})
}

// The container has qtrace, the target and its C library, /proc, /dev/null and a read-only /sys.
func TestTracerInAContainer(t *testing.T) {
	const build = `mount -t tmpfs none root; cd root; mkdir proc sys dev out; touch dev/null
		cp $(command -v qtrace strain) .; cp --parents $(ldd strain | grep -o '/[^ ]*') .
		mount -t proc proc proc; mount -o bind,ro /sys sys; mount --bind /dev/null dev/null; mount --bind .. out
		`
	s := localSite(t)
	s.run("mkdir root")
	w := s.subject("exec " + isolated(build+"exec chroot . /qtrace run --format json -o /out/report.json -- /strain"))
	inside := fmt.Sprintf("nsenter --target %d --pid --mount --root", s.onlyChild(w.pid()))
	attach := s.start(fmt.Sprintf("exec %s /qtrace attach -p %d --format json -o /out/attached.json", inside, w.id))
	attach.await("tracing")
	faults := w.do("touch 100")
	w.do("park 5")
	faults += w.do("wake 5")
	// The container ends with its first process, so the attach has to end before.
	s.run(fmt.Sprintf("kill -INT %d", s.onlyChild(attach.pid())))
	if result := attach.wait(); result.Status != 0 {
		t.Fatal(result)
	}
	w.finish(0)

	for _, name := range []string{"report.json", "attached.json"} {
		r := s.report(name)
		r.exact(faults, "sq")
		r.calledFrom("write_entry")
		if r.Processes[0].PID != w.id {
			t.Errorf("%s has process %d, which the container knows as %d", name, r.Processes[0].PID, w.id)
		}
	}
}

func TestNonsenseInTheTargetsRegistry(t *testing.T) {
	scribbles := func(w *subject) { w.do("scribble 2000") }
	bothWays(t, "strain", scribbles, func(w *subject) int {
		w.site.run(fmt.Sprintf("qtrace ls -p %d >/dev/null", w.id))
		return w.do("touch 100")
	}, func(r *strainReport, faults int) {
		// A made-up buffer may be narrower than the ring, and so take its faults.
		named := 0
		for _, b := range r.Buffers {
			named += b.Faults.Datapath
		}
		if named < faults || len(r.Buffers) < 50 || !mentions(r.Warnings, "no valid range") {
			r.t.Errorf("%d of %d faults on %d buffers, with the warnings %q", named, faults, len(r.Buffers), r.Warnings)
		}
	})
}

func TestTheReportNamesTheCgroup(t *testing.T) {
	l := newLab(t, eitherKernel)
	const group = "/sys/fs/cgroup/store.service"
	l.run("mkdir " + group)
	l.undo("rmdir " + group)
	s := l.site()
	w := s.subject("echo $$ >" + group + "/cgroup.procs; " + runToReport + "-- strain")
	w.do("child 1 0")
	s.run(fmt.Sprintf("qtrace ls -p %d --format json -o listed.json", w.id))
	w.finish(0)
	for _, name := range []string{"report.json", "listed.json"} {
		for i, p := range s.report(name).more.Processes {
			if p.Cgroup != "/store.service" {
				t.Errorf("%s: process %d is in the cgroup %q", name, i, p.Cgroup)
			}
		}
	}
}

func TestRunAsAnotherUser(t *testing.T) {
	s := localSite(t)
	w := s.subject(runToReport + "--user nobody -- strain")
	status := s.run(fmt.Sprintf("cat /proc/%d/status; ls /proc/%[1]d/fd | xargs", w.id))
	must(t, lacking(status, `^Uid:(\s+65534){4}$`, `^Gid:(\s+65534){4}$`, `^Groups:[^0]*$`, `^CapPrm:\s+0+$`, `^CapAmb:\s+0+$`))
	// Its standard streams, and the registry of its announcements.
	if links := s.run(fmt.Sprintf("readlink /proc/%d/fd/*", w.id)); strings.Contains(links, "anon_inode") || strings.Contains(links, "report.json") {
		t.Errorf("the command holds descriptors of qtrace's:\n%s", links)
	}
	faults := w.do("touch 100")
	w.finish(0)
	r := s.report("report.json")
	r.exact(faults, "sq")
	r.calledFrom("write_entry")
	if info, err := os.Stat(filepath.Join(s.dir, "report.json")); err != nil || info.Mode().Perm()&0o022 != 0 {
		t.Errorf("others may change the report: %v, %v", info, err)
	}
}
