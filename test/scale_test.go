package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"qtrace/test/guest"
)

// roomyRing holds all that these workloads send, however little the reader runs.
const roomyRing = "--ring-size 128M "

func TestTwoThousandThreadsUnderALimitOfOpenFiles(t *testing.T) {
	s := localSite(t)
	w := s.subject("exec strain")
	w.do("park 2000")
	tracer := s.watch("prlimit --nofile=1024:", "", w.id)

	// With a hard limit there is no way, and that must not pass for a trace.
	starved := s.startWatching("prlimit --nofile=1024:1024", "--duration 1ms --fail-on child-crash", w.id).wait()
	if starved.Status == 0 || !strings.Contains(starved.Stderr, "open files") {
		t.Errorf("under a hard limit: %s", starved)
	}

	before := w.kernelFaults()
	faults := w.do("wake 2000")
	all := w.kernelFaults() - before
	r := tracer.stop(0)
	if r.exact(faults, "sq"); faults != 2000 || r.faults() != all {
		t.Errorf("%d faults on the ring and %d in all, and the kernel counted %d", faults, r.faults(), all)
	}
}

func TestRunLeavesTheLimitOfOpenFilesToItsCommand(t *testing.T) {
	s := localSite(t)
	w := s.subject("ulimit -Sn 1024; " + runToReport + "-- strain")
	w.do("park 2000")
	faults := w.do("wake 2000")
	must(t, lacking(s.run(fmt.Sprintf("cat /proc/%d/limits", w.id)), `^Max open files +1024 `))
	w.finish(0)
	s.report("report.json").exact(faults, "sq")
}

func TestTenMillionFaults(t *testing.T) {
	s := localSite(t)
	w := s.subject("exec strain")
	tracer := s.watch("", "", w.id)
	before, faults := w.kernelFaults(), 0
	for range 10 {
		w.do("storm 1000000")
		faults += w.do("touch 1000")
	}
	all := w.kernelFaults() - before
	r := tracer.stop(0)
	if r.exact(faults, "sq"); r.faults() != all || all < 10_000_000 {
		t.Errorf("%d faults in all, and the kernel counted %d", r.faults(), all)
	}
	if !mentions(r.Warnings, "counted") {
		t.Errorf("no warning says that faults were only counted: %q", r.Warnings)
	}
}

func TestATerabyteSparseQueue(t *testing.T) {
	bothWays(t, "strain", unprepared, func(w *subject) int {
		faults := w.do("sparse 1000")
		must(w.site.t, lacking(w.site.run(fmt.Sprintf("qtrace ls -p %d --format json", w.id)), `"bytes": 1099511627776`))
		return faults
	}, func(r *strainReport, faults int) {
		if r.exact(faults, "rq"); r.ofKind("rq")[0].Bytes != 1<<40 {
			r.t.Errorf("got %+v", r.ofKind("rq"))
		}
	})
}

func TestQueuesComeAndGoWithoutPause(t *testing.T) {
	const queues = 40_000
	s := localSite(t)
	w := s.subject(runToReport + roomyRing + "-- strain")
	faults := w.do("churn %d", queues)
	w.finish(0)
	r := s.report("report.json")
	r.exact(faults, "rq")
	if r.count("rq") != queues || len(r.Buffers) >= queues || !mentions(r.Warnings, "summed up") {
		t.Errorf("%d queues in %d entries, with the warnings %q", r.count("rq"), len(r.Buffers), r.Warnings)
	}
	for i, b := range r.Buffers {
		if b.Kind == "rq" && b.Faults.Datapath != max(1, r.more.Buffers[i].Folded) {
			t.Fatalf("each queue took one fault, but not %+v", b)
		}
	}
}

func TestAHundredThousandAnnouncedBuffers(t *testing.T) {
	const queues = 100_000
	s := localSite(t)
	w := s.subject(runToReport + roomyRing + "-- strain")
	faults := w.do("hoard %d", queues)
	s.run(fmt.Sprintf("qtrace ls -p %d --format json -o listed.json", w.id))
	w.finish(0)
	traced, listed := s.report("report.json"), s.report("listed.json")
	traced.exact(faults, "rq")
	listed.requireComplete(t)
	if traced.count("rq") != queues || listed.count("rq") != queues {
		t.Errorf("run has %d queues and ls %d", traced.count("rq"), listed.count("rq"))
	}
}

func TestTenThousandQPs(t *testing.T) {
	l := newLab(t, guest.Config{})
	l.workloads("multitude")
	const staying, passing = 10_000, 1000
	s := l.site()
	w := s.subject(runToReport + roomyRing + "-- multitude hns_0")
	faults := w.do("qps %d", staying) + w.do("churn %d", passing)
	w.finish(0)
	r := s.report("report.json")
	// Linux 6.12 leaves each ring write-protected, and a post is to the first page.
	if r.exact(staying+passing, "rq"); r.Verbs["post_recv"] != faults || r.count("sq") != staying+passing {
		t.Errorf("%d QPs, and %d faults in post_recv where the workload counted %d", r.count("sq"), r.Verbs["post_recv"], faults)
	}
}

// Most are there before the attach, since emulating the hooks takes long.
func TestAHundredThousandRegistrations(t *testing.T) {
	l := newLab(t, eitherKernel)
	l.workloads("multitude")
	s := l.site()
	w := s.subject("exec multitude rxe0")
	w.do("mrs 94999")
	tracer := s.watch("", "--kind mr", w.id)
	w.do("mrs 5000")
	r := tracer.stop(0)
	r.requireComplete(t)
	addresses := map[string]bool{}
	for _, b := range r.ofKind("mr") {
		addresses[b.Address] = b.Live
	}
	if r.count("mr") != 100_000 || len(addresses) != 100_000 {
		t.Errorf("%d registrations at %d addresses", r.count("mr"), len(addresses))
	}
}

// BenchmarkScale shows the tracer's own cost for an amount of work and for four
// times as much: its CPU time for each unit, and its peak memory, which takes in the ring.
func BenchmarkScale(b *testing.B) {
	for _, work := range []struct {
		command string
		amount  int
	}{{"storm", 2_500_000}, {"touch", 250_000}, {"churn", 50_000}, {"hoard", 25_000}, {"park", 500}} {
		for _, amount := range []int{work.amount, 4 * work.amount} {
			b.Run(fmt.Sprintf("%s/%d", work.command, amount), func(b *testing.B) {
				s := localSite(b)
				for b.Loop() {
					w := s.subject("exec strain")
					tracer := s.watch("", "", w.id)
					w.do("%s %d", work.command, amount)
					r := tracer.stop(0)
					usage := tracer.siteJob.(*localJob).cmd.ProcessState.SysUsage().(*syscall.Rusage)
					b.ReportMetric(float64(usage.Utime.Nano()+usage.Stime.Nano())/float64(amount), "tracer-ns/unit")
					b.ReportMetric(float64(usage.Maxrss)/1024, "peak-MiB")
					b.ReportMetric(float64(r.Lost), "lost")
					w.finish(0)
				}
			})
		}
	}
}
