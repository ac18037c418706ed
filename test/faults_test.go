package test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

const runToReport = "exec qtrace run --format json -o report.json "

// freeze returns once every thread of a process has stopped.
func (s site) freeze(job siteJob) {
	s.t.Helper()
	job.Signal(syscall.SIGSTOP)
	s.run(fmt.Sprintf(`while grep -qs '^State:.[RSD]' /proc/%d/task/*/status; do sleep 0.01; done`, job.pid()))
}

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
			s := localSite(t)
			w := s.subject("exec strain")
			// The gate is on a rule that cannot fire, so only the loss can keep it from passing.
			tracer := s.watch("", test.flags+" --fail-on child-crash", w.id)
			before := w.kernelFaults()
			if test.stopped {
				s.freeze(tracer)
			}
			ring := w.do("touch 100000")
			w.do("storm 100000")
			all := w.kernelFaults() - before
			tracer.Signal(syscall.SIGCONT)

			r := tracer.stop(4)
			if lost := r.LostFaults; r.Complete || lost == 0 || r.Lost < lost || r.faults()+lost != all || r.datapath("sq")+lost != ring {
				t.Errorf("%d faults, %d on the ring, and %d lost; the truth is %d, and %d on the ring; reasons: %q", r.faults(), r.datapath("sq"), lost, all, ring, r.Incomplete)
			}
		})
	}
}

func TestLostCallsAreCounted(t *testing.T) {
	s := localSite(t)
	w := s.subject(runToReport + "--ring-size 64K --fail-on child-crash -- strain")
	s.freeze(w)
	faults := w.do("churn 5000")
	w.Signal(syscall.SIGCONT)
	w.finish(4)
	// Each queue is a mapping, an announcement, a fault, a withdrawal and an unmapping.
	r := s.report("report.json")
	if missing := 5000 - r.count("rq"); missing == 0 || r.Lost-r.LostFaults < missing || r.datapath("rq") > faults {
		t.Errorf("%d queues are missing, with %d events lost, of which %d are faults", missing, r.Lost, r.LostFaults)
	}
}

var heldByDescriptor = regexp.MustCompile(`(?m)^(prog|map|link)_id:\s+([1-9]\d*)$`)

// bpfObjects lists what a process holds open, as kinds and ids.
func bpfObjects(pid int) (objects [][]string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		objects = append(objects, heldByDescriptor.FindAllStringSubmatch(string(text), -1)...)
	}
	return objects
}

// bpfObjectExists asks for the first id after the one before, which opens nothing.
func bpfObjectExists(t *testing.T, kind, number string) bool {
	id := uint32(parseNumber(t, number))
	var next uint32
	var err error
	switch kind {
	case "prog":
		program, failure := ebpf.ProgramGetNextID(ebpf.ProgramID(id - 1))
		next, err = uint32(program), failure
	case "map":
		found, failure := ebpf.MapGetNextID(ebpf.MapID(id - 1))
		next, err = uint32(found), failure
	default:
		var found link.Link
		if found, err = link.NewFromID(link.ID(id)); err == nil {
			next, err = id, found.Close()
		}
	}
	if !errors.Is(err, os.ErrNotExist) {
		must(t, err)
	}
	return err == nil && next == id
}

// killAtRandom kills tracers at moments from their start until well after they
// have begun to trace. The target checks its own data all the while.
func killAtRandom(s site, times int, flags string, doomed func(tracer siteJob)) {
	s.t.Helper()
	w := s.subject("exec strain")
	w.do("start-toil")
	began := time.Now()
	first := s.watch("", flags, w.id)
	startUp := time.Since(began)
	first.stop(0)

	random := rand.New(rand.NewPCG(7, 7))
	for i := range times {
		tracer := s.startWatching("", flags, w.id)
		// Start-up is mostly the verifier. A third of the moments are in the tracing itself, and a third in its end.
		if i%3 == 0 {
			time.Sleep(time.Duration(random.Int64N(int64(startUp))))
		} else {
			tracer.await("tracing")
			if i%3 == 2 {
				tracer.Signal(syscall.SIGINT)
			}
			time.Sleep(time.Duration(random.Int64N(int64(startUp / 10))))
		}
		doomed(tracer)
		tracer.Signal(syscall.SIGKILL)
		tracer.wait()
		w.do("await-toil 2")
	}

	last := s.watch("", flags, w.id)
	faults := w.do("touch 100")
	if got := last.stop(0).datapath("sq"); got < 100 || got > faults {
		s.t.Errorf("a tracer after them all counts %d of 100 faults", got)
	}
	w.finish(0)
}

func TestSIGKILLLeavesNoMark(t *testing.T) {
	s := localSite(t)
	var objects [][]string
	killAtRandom(s, 100, "", func(tracer siteJob) {
		tracer.Signal(syscall.SIGSTOP)
		objects = append(objects, bpfObjects(tracer.pid())...)
	})
	if len(objects) < 100 {
		t.Fatalf("the tracers held only %d objects", len(objects))
	}
	// The kernel frees them after a grace period.
	eventually(t, func() error {
		for _, object := range objects {
			if bpfObjectExists(t, object[1], object[2]) {
				return fmt.Errorf("%s %s is still there", object[1], object[2])
			}
		}
		return nil
	})
}

// Only a guest has fentry and kprobes, and no other user of BPF.
func TestSIGKILLLeavesTheKernelAsItWas(t *testing.T) {
	l := newLab(t, eitherKernel)
	const state = `bpftool prog; bpftool map | grep -v libbpf; bpftool link; ls /sys/fs/bpf
		cat /sys/kernel/tracing/{kprobe_events,uprobe_events,enabled_functions} /sys/kernel/debug/kprobes/list
		cat /sys/module/{ib_uverbs,standin}/refcnt`
	settled := func(want string) {
		eventually(t, func() error {
			if got := l.try(state).Stdout; !strings.HasPrefix(got, want) {
				return fmt.Errorf("before:\n%s\nafter:\n%s", want, got)
			}
			return nil
		})
	}
	// Earlier tests' programs may still be on their way out.
	eventually(t, func() error { return lacking(l.run("echo :$(bpftool prog)$(bpftool map):").Stdout, "^::$") })
	before := l.try(state).Stdout
	for _, hooks := range []string{"fentry", "kprobe"} {
		killAtRandom(l.site(), 3, "--hooks "+hooks, func(siteJob) {})
		settled(before)
	}
}

func TestSIGKILLOfRunLeavesTheCommandRunning(t *testing.T) {
	s := localSite(t)
	w := s.subject(runToReport + "-- strain")
	w.do("start-toil")
	w.Signal(syscall.SIGKILL)
	eventually(t, func() error {
		if _, err := os.Stat(fmt.Sprintf("/proc/%d", w.pid())); err == nil {
			return errors.New("qtrace is still there")
		}
		return nil
	})
	w.do("await-toil 5")
	w.finish(128 + int(syscall.SIGKILL))
}

// attachToChains attaches in pairs to a process whose threads live only long
// enough to start the next, and counts a fault from each line of descent.
func attachToChains(s site, attaches int, excuses ...string) {
	s.t.Helper()
	w := s.subject("exec nice strain")
	w.do("start-chains")
	for range attaches / 2 {
		pair := []watcher{s.startWatching("", "", w.id), s.startWatching("", "--latency=false --hooks tracepoint", w.id)}
		for _, tracer := range pair {
			tracer.await("tracing")
		}
		faults := w.do("pull-chains 4")
		for _, tracer := range pair {
			tracer.Signal(syscall.SIGINT)
		}
		byDefault := pair[0].ended(0)
		byDefault.excuse(excuses...)
		byDefault.exact(faults, "sq")
		pair[1].ended(0).exact(faults, "sq")
	}
	w.finish(0)
}

func TestAttachWhileThreadsStartWithoutPause(t *testing.T) { attachToChains(localSite(t), 200) }

func TestFullPreemption(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		const model = "/sys/kernel/debug/sched/preempt"
		l.undo("echo " + l.run(`sed 's/.*(\(.*\)).*/\1/' `+model+" | tr -d '\n'").Stdout + " >" + model)
		l.run("echo full >" + model + " && grep '(full)' " + model)
		s := l.site()
		attachToChains(s, 2, fentryLimit, kretprobeLimit)

		// With one CPU for both, the tracer's system calls and the faults preempt each other.
		w := s.subject("exec taskset -c 0 strain")
		tracer := s.watch("taskset -c 0", "", w.id)
		before := w.kernelFaults()
		faults := w.do("touch 10000") + w.do("churn 300")
		w.do("storm 20000")
		all := w.kernelFaults() - before
		r := tracer.stop(0)
		if r.exact(faults, "sq", "rq"); r.faults() != all {
			t.Errorf("%d faults in all, and the kernel counted %d", r.faults(), all)
		}
	})
}

func TestTwoTracersAgree(t *testing.T) {
	s := localSite(t)
	w := s.subject(runToReport + "-- strain")
	w.do("park 50")
	tracers := []watcher{s.watch("", "", w.id), s.watch("", "", w.id)}
	before := w.kernelFaults()
	faults := w.do("wake 50") + w.do("touch 1000") + w.do("churn 100")
	w.do("storm 50000")
	all := w.kernelFaults() - before
	for _, tracer := range tracers {
		r := tracer.stop(0)
		if r.exact(faults, "sq", "rq"); r.faults() != all || r.count("rq") != 100 {
			t.Errorf("%d faults and %d queues, want %d and 100", r.faults(), r.count("rq"), all)
		}
	}
	// Their leaving takes nothing from the one that stays.
	faults += w.do("touch 10")
	w.finish(0)
	s.report("report.json").exact(faults, "sq", "rq")
}

func TestReusedPIDs(t *testing.T) {
	s := localSite(t)
	stranger := s.subject("exec strain")
	w := s.subject(runToReport + "-- strain")
	// A child's queue has its number of faults as its number.
	pid := w.do("child 1 0")
	stranger.do("child 20 %d", pid)
	w.do("child 300 %d", pid)
	w.finish(0)

	r := s.report("report.json")
	r.exact(301, "rq")
	for _, b := range r.ofKind("rq") {
		if b.PID != pid || b.Faults.Datapath != b.Number {
			t.Errorf("queue %d of process %d has %d faults", b.Number, b.PID, b.Faults.Datapath)
		}
	}
	if len(r.Processes) != 3 {
		t.Errorf("want the parent and two children, got %+v", r.Processes)
	}
}

// bothWays runs a test under `qtrace run`, and again with an attach between its two steps.
func bothWays(t *testing.T, program string, prepare func(*subject), strain func(*subject) int, check func(r *strainReport, faults int)) {
	t.Run("run", func(t *testing.T) {
		s := localSite(t)
		w := s.subject(runToReport + "-- " + program)
		prepare(w)
		faults := strain(w)
		w.finish(0)
		check(s.report("report.json"), faults)
	})
	t.Run("attach", func(t *testing.T) {
		s := localSite(t)
		w := s.subject("exec " + program)
		prepare(w)
		tracer := s.watch("", "", w.id)
		faults := strain(w)
		w.finish(0)
		check(tracer.ended(0), faults)
	})
}

func touches(pages int) func(*subject) int {
	return func(w *subject) int { return w.do("touch %d", pages) }
}

func unprepared(*subject) {}

func TestExecFromAThread(t *testing.T) {
	bothWays(t, "strain", func(w *subject) { w.do("park 10") }, func(w *subject) int {
		faults := w.do("touch 5")
		w.do("exec 0 %s", workload(t, "strain"))
		w.do("park 10")
		return faults + w.do("wake 10") + w.do("touch 100")
	}, func(r *strainReport, faults int) {
		r.exact(faults, "sq")
		if queues := r.ofKind("sq"); len(r.Processes) != 1 || len(queues) != 2 || queues[0].Faults.Datapath != 5 {
			r.t.Errorf("want one process with a queue on either side of the exec, got %+v and %+v", r.Processes, queues)
		}
	})
}

func TestMainThreadHasExited(t *testing.T) {
	bothWays(t, "strain", func(w *subject) { w.do("end-main-thread") }, touches(100), func(r *strainReport, faults int) {
		r.exact(faults, "sq")
		r.calledFrom("write_entry")
	})
}

func TestGoTarget(t *testing.T) {
	bothWays(t, goProgram(t, "qtrace/test/workloads/gostrain"), unprepared, touches(2000), func(r *strainReport, faults int) {
		r.exact(faults, "sq")
		r.calledFrom("main.writeEntry")
	})
}

// buildLibrary makes a library whose store is in a function of the given name.
func (s site) buildLibrary(path, function string) {
	s.t.Helper()
	s.run(fmt.Sprintf(`gcc -shared -fPIC -O1 -o %s -xc - <<<'
		__attribute__((noipa)) static void %[2]s(volatile char *entry) { *entry = 1; }
		void entry_point(char *entry) { %[2]s(entry); }'`, path, function))
}

func TestLibraryIsGoneFromTheDisk(t *testing.T) {
	for name, change := range map[string]string{"deleted": "rm library.so", "replaced": "mv other.so library.so"} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, "strain", func(w *subject) {
				w.site.buildLibrary("library.so", "as_loaded")
				w.site.buildLibrary("other.so", "on_disk_now")
				w.do("load 0 ./library.so")
				w.site.run(change)
			}, func(w *subject) int {
				faults := w.do("touch-by-library 10")
				// Once the process has gone, nothing is left of its library to read.
				time.Sleep(500 * time.Millisecond)
				return faults
			}, func(r *strainReport, faults int) {
				r.exact(faults, "sq")
				r.calledFrom("as_loaded")
			})
		})
	}
}

// An exec that gains privileges strips the task's perf events.
func TestExecThatGainsPrivileges(t *testing.T) {
	l := newLab(t, eitherKernel)
	l.workloads("strain")
	l.undo("rm /run/raised")
	for name, grant := range map[string]string{"setuid": "chmod u+s", "cap_ipc_lock": "setcap cap_ipc_lock=ep"} {
		l.sub(name, func(t *testing.T, l *lab) {
			l.run("install $(command -v strain) /run/raised && " + grant + " /run/raised")
			s := l.site()
			w := s.subject(runToReport + "--user nobody --events --fail-on child-crash -- strain")
			faults := w.do("touch 10")
			s.freeze(w)
			w.do("exec 0 /run/raised")
			missed := w.do("touch 200")
			w.Signal(syscall.SIGCONT)
			// A fault on a queue of a new kind shows that the tracer is back.
			eventually(t, func() error {
				w.do("churn 1")
				return lacking(w.await("").Stderr, `fault.* rq`)
			})
			faults += w.do("touch 3000")
			w.finish(4)

			r := s.report("report.json")
			if got := r.datapath("sq"); r.Complete || got != faults || r.LostFaults < missed || !mentions(r.Incomplete, "privilege") {
				t.Errorf("%d faults and %d lost, want %d and at least %d; reasons: %q", got, r.LostFaults, faults, missed, r.Incomplete)
			}
		})
	}
}
