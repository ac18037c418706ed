package onhost

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"qtrace/test/harness"
)

func TestLossIsCountedExactly(t *testing.T) {
	for name, test := range map[string]struct {
		flags   string
		stopped bool
	}{
		"stopped reader":              {"--ring-size 1M", true},
		"stopped reader, no duration": {"--ring-size 1M --latency=false", true},
		"tiny ring":                   {"--ring-size " + strconv.Itoa(os.Getpagesize()), false},
	} {
		t.Run(name, func(t *testing.T) {
			m := harness.Host(t)
			w := m.StartTarget("exec strain")
			// The gate is on a rule that cannot fire, so only the loss can keep it from passing.
			tracer := m.Attach("", test.flags+" --fail-on child-crash", w.ID)
			before := w.KernelFaults()
			if test.stopped {
				m.Freeze(tracer)
			}
			ring := w.Do("touch 100000")
			w.Do("storm 100000")
			all := w.KernelFaults() - before
			tracer.Signal(syscall.SIGCONT)

			r := tracer.Stop(4)
			if lost := r.LostFaults; r.Complete || lost == 0 || r.Lost < lost || r.Faults()+lost != all || r.Datapath("sq")+lost != ring {
				t.Errorf("%d faults, %d on the ring, and %d lost; the truth is %d, and %d on the ring; reasons: %q", r.Faults(), r.Datapath("sq"), lost, all, ring, r.Incomplete)
			}
		})
	}
}

func TestLostCallsAreCounted(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget(harness.RunToReport + "--ring-size 64K --fail-on child-crash -- strain")
	m.Freeze(w)
	faults := w.Do("churn 5000")
	w.Signal(syscall.SIGCONT)
	w.Finish(4)
	// Each queue is a mapping, an announcement, a fault, a withdrawal and an unmapping.
	r := m.Report("report.json")
	if missing := 5000 - r.Count("rq"); missing == 0 || r.Lost-r.LostFaults < missing || r.Datapath("rq") > faults {
		t.Errorf("%d queues are missing, with %d events lost, of which %d are faults", missing, r.Lost, r.LostFaults)
	}
}

func TestAttachWhileThreadsStartWithoutPause(t *testing.T) {
	harness.AttachToChains(harness.Host(t), 50)
}

func TestWideAttachWhileThreadsStartWithoutPause(t *testing.T) {
	harness.AttachToChains(harness.Host(t), 200)
}

func TestTwoTracersAgree(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget(harness.RunToReport + "-- strain")
	w.Do("park 50")
	tracers := []harness.Attachment{m.Attach("", "", w.ID), m.Attach("", "", w.ID)}
	before := w.KernelFaults()
	faults := w.Do("wake 50") + w.Do("touch 1000") + w.Do("churn 100")
	w.Do("storm 50000")
	all := w.KernelFaults() - before
	for _, tracer := range tracers {
		r := tracer.Stop(0)
		if r.RequireExact(faults, "sq", "rq"); r.Faults() != all || r.Count("rq") != 100 {
			t.Errorf("%d faults and %d queues, want %d and 100", r.Faults(), r.Count("rq"), all)
		}
	}
	// Their leaving takes nothing from the one that stays.
	faults += w.Do("touch 10")
	w.Finish(0)
	m.Report("report.json").RequireExact(faults, "sq", "rq")
}

func TestReusedPIDs(t *testing.T) {
	m := harness.Host(t)
	stranger := m.StartTarget("exec strain")
	w := m.StartTarget(harness.RunToReport + "-- strain")
	// A child's queue has its number of faults as its number.
	pid := w.Do("child 1 0")
	stranger.Do("child 20 %d", pid)
	w.Do("child 300 %d", pid)
	w.Finish(0)

	r := m.Report("report.json")
	r.RequireExact(301, "rq")
	for _, b := range r.OfKind("rq") {
		if b.PID != pid || b.Faults.Datapath != b.Number {
			t.Errorf("queue %d of process %d has %d faults", b.Number, b.PID, b.Faults.Datapath)
		}
	}
	if len(r.Processes) != 3 {
		t.Errorf("want the parent and two children, got %+v", r.Processes)
	}
}

// underRunAndAttach runs a test under `qtrace run`, and again with an attach between its two steps.
func underRunAndAttach(t *testing.T, program string, prepare func(*harness.Target), strain func(*harness.Target) int, check func(r *harness.Report, faults int)) {
	const record = "--record " + harness.RecordingFile
	t.Run("run", func(t *testing.T) {
		m := harness.Host(t)
		w := m.StartTarget(harness.RunToReport + record + " -- " + program)
		prepare(w)
		faults := strain(w)
		w.Finish(0)
		check(m.Report("report.json"), faults)
	})
	t.Run("attach", func(t *testing.T) {
		m := harness.Host(t)
		w := m.StartTarget("exec " + program)
		prepare(w)
		tracer := m.Attach("", record, w.ID)
		faults := strain(w)
		w.Finish(0)
		check(tracer.Ended(0), faults)
	})
}

func touches(pages int) func(*harness.Target) int {
	return func(w *harness.Target) int { return w.Do("touch %d", pages) }
}

func noPreparation(*harness.Target) {}

func TestExecFromAThread(t *testing.T) {
	underRunAndAttach(t, "strain", func(w *harness.Target) { w.Do("park 10") }, func(w *harness.Target) int {
		faults := w.Do("touch 5")
		w.Do("exec 0 %s", harness.Workload(t, "strain"))
		w.Do("park 10")
		return faults + w.Do("wake 10") + w.Do("touch 100")
	}, func(r *harness.Report, faults int) {
		r.RequireExact(faults, "sq")
		if queues := r.OfKind("sq"); len(r.Processes) != 1 || len(queues) != 2 || queues[0].Faults.Datapath != 5 {
			r.T.Errorf("want one process with a queue on either side of the exec, got %+v and %+v", r.Processes, queues)
		}
	})
}

func TestMainThreadHasExited(t *testing.T) {
	underRunAndAttach(t, "strain", func(w *harness.Target) { w.Do("end-main-thread") }, touches(100), func(r *harness.Report, faults int) {
		r.RequireExact(faults, "sq")
		r.RequireCallSite("write_entry")
	})
}

func TestGoTarget(t *testing.T) {
	underRunAndAttach(t, harness.GoProgram(t, "qtrace/test/workloads/gostrain"), noPreparation, touches(2000), func(r *harness.Report, faults int) {
		r.RequireExact(faults, "sq")
		r.RequireCallSite("main.writeEntry")
	})
}

// buildLibrary makes a library whose store is in a function of the given name.
func buildLibrary(m harness.Machine, path, function string) {
	m.T.Helper()
	m.Run(fmt.Sprintf(`gcc -shared -fPIC -O1 -o %s -xc - <<<'
		__attribute__((noipa)) static void %[2]s(volatile char *entry) { *entry = 1; }
		void entry_point(char *entry) { %[2]s(entry); }'`, path, function))
}

func TestLibraryIsGoneFromTheDisk(t *testing.T) {
	for name, change := range map[string]string{"deleted": "rm library.so", "replaced": "mv other.so library.so"} {
		t.Run(name, func(t *testing.T) {
			underRunAndAttach(t, "strain", func(w *harness.Target) {
				buildLibrary(w.Machine, "library.so", "as_loaded")
				buildLibrary(w.Machine, "other.so", "on_disk_now")
				w.Do("load 0 ./library.so")
				w.Machine.Run(change)
			}, func(w *harness.Target) int {
				faults := w.Do("touch-by-library 10")
				// Once the process has gone, nothing is left of its library to read.
				harness.AwaitRecorded(w.Machine.T, filepath.Join(w.Machine.Dir, harness.RecordingFile), `"type":"fault".*"kind":"sq"`)
				return faults
			}, func(r *harness.Report, faults int) {
				r.RequireExact(faults, "sq")
				r.RequireCallSite("as_loaded")
			})
		})
	}
}
