package onhost

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
	"qtrace/test/harness"
)

// isolated runs a script as process 1 of new PID and mount namespaces.
func isolated(script string) string {
	return "unshare --pid --fork --kill-child --mount --mount-proc bash -ec " + guest.Quote(script)
}

// onlyChild returns the id, as this machine sees it, of a job's one child.
func onlyChild(m harness.Machine, pid int) int {
	m.T.Helper()
	return int(harness.ParseNumber(m.T, strings.TrimSpace(m.Run(fmt.Sprintf("cat /proc/%d/task/*/children", pid)))))
}

// The target's library has a path at which this machine has another.
func TestTargetInOtherNamespaces(t *testing.T) {
	need.Program(t, "unshare")
	contained := isolated("mount -t tmpfs none lib; cp inside.so lib/library.so; exec strain")
	prepare := func(m harness.Machine) {
		m.Run("mkdir lib")
		buildLibrary(m, "lib/library.so", "of_the_host")
		buildLibrary(m, "inside.so", "of_the_container")
	}
	check := func(r *harness.Report, faults, pid int) {
		r.RequireExact(faults, "sq")
		r.RequireCallSite("of_the_container")
		if got := r.OfKind("sq")[0].PID; got != pid {
			r.T.Errorf("the queue is of process %d, which the tracer knows as %d", got, pid)
		}
	}
	t.Run("run", func(t *testing.T) {
		m := harness.Host(t)
		prepare(m)
		w := m.StartTarget(harness.RunToReport + "--events -- " + contained)
		pid := onlyChild(m, onlyChild(m, w.PID()))
		w.Do("load 0 %s/lib/library.so", m.Dir)
		faults := w.Do("touch-by-library 10")
		// The files of a namespace go with its last process.
		w.Await("of_the_container")
		w.Finish(0)
		check(m.Report("report.json"), faults, pid)
	})
	t.Run("attach", func(t *testing.T) {
		m := harness.Host(t)
		prepare(m)
		w := m.StartTarget("exec " + contained)
		w.Do("load 0 %s/lib/library.so", m.Dir)
		pid := onlyChild(m, w.PID())
		tracer := m.Attach("", "", pid)
		faults := w.Do("touch-by-library 10")
		check(tracer.Stop(0), faults, pid)
	})
}

// The container has qtrace, the target and its C library, /proc, /dev/null and a read-only /sys.
func TestTracerInAContainer(t *testing.T) {
	const build = `mount -t tmpfs none root; cd root; mkdir proc sys dev out; touch dev/null
		cp $(command -v qtrace strain) .; cp --parents $(ldd strain | grep -o '/[^ ]*') .
		mount -t proc proc proc; mount -o bind,ro /sys sys; mount --bind /dev/null dev/null; mount --bind .. out
		`
	m := harness.Host(t)
	m.Run("mkdir root")
	w := m.StartTarget("exec " + isolated(build+"exec chroot . /qtrace run --format json -o /out/report.json -- /strain"))
	inside := fmt.Sprintf("nsenter --target %d --pid --mount --root", onlyChild(m, w.PID()))
	attach := m.Start(fmt.Sprintf("exec %s /qtrace attach -p %d --format json -o /out/attached.json", inside, w.ID))
	attach.Await("tracing")
	faults := w.Do("touch 100")
	w.Do("park 5")
	faults += w.Do("wake 5")
	// The container ends with its first process, so the attach has to end before.
	m.Run(fmt.Sprintf("kill -INT %d", onlyChild(m, attach.PID())))
	if result := attach.Wait(); result.Status != 0 {
		t.Fatal(result)
	}
	w.Finish(0)

	for _, name := range []string{"report.json", "attached.json"} {
		r := m.Report(name)
		r.RequireExact(faults, "sq")
		r.RequireCallSite("write_entry")
		if r.Processes[0].PID != w.ID {
			t.Errorf("%s has process %d, which the container knows as %d", name, r.Processes[0].PID, w.ID)
		}
	}
}

func TestRandomBytesInTheTargetsRegistry(t *testing.T) {
	scribbles := func(w *harness.Target) { w.Do("scribble 2000") }
	underRunAndAttach(t, "strain", scribbles, func(w *harness.Target) int {
		w.Machine.Run(fmt.Sprintf("qtrace ls -p %d >/dev/null", w.ID))
		return w.Do("touch 100")
	}, func(r *harness.Report, faults int) {
		// A made-up buffer may be narrower than the ring, and so take its faults.
		named := 0
		for _, b := range r.Buffers {
			named += b.Faults.Datapath
		}
		// A late attach leaves out those where nothing is mapped.
		var traced struct{ Mode string }
		r.Decode(&traced)
		least := map[string]int{"run": 50, "attach": 10}[traced.Mode]
		if named < faults || len(r.Buffers) < least || !harness.Mentions(r.Warnings, "no valid range") {
			r.T.Errorf("%d of %d faults on %d buffers, with the warnings %q", named, faults, len(r.Buffers), r.Warnings)
		}
	})
}

func TestRunAsAnotherUser(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget(harness.RunToReport + "--user nobody -- strain")
	status := m.Run(fmt.Sprintf("cat /proc/%d/status; ls /proc/%[1]d/fd | xargs", w.ID))
	harness.Must(t, harness.Match(status, `^Uid:(\s+65534){4}$`, `^Gid:(\s+65534){4}$`, `^Groups:[^0]*$`, `^CapPrm:\s+0+$`, `^CapAmb:\s+0+$`))
	// Its standard streams, and the registry of its announcements.
	if links := m.Run(fmt.Sprintf("readlink /proc/%d/fd/*", w.ID)); strings.Contains(links, "anon_inode") || strings.Contains(links, "report.json") {
		t.Errorf("the command holds descriptors of qtrace's:\n%s", links)
	}
	faults := w.Do("touch 100")
	w.Finish(0)
	r := m.Report("report.json")
	r.RequireExact(faults, "sq")
	r.RequireCallSite("write_entry")
	if info, err := os.Stat(filepath.Join(m.Dir, "report.json")); err != nil || info.Mode().Perm()&0o022 != 0 {
		t.Errorf("others may change the report: %v, %v", info, err)
	}
}
