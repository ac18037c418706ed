package harness

import (
	"math/rand/v2"
	"syscall"
	"time"
)

// KillAtRandom kills tracers at moments from their start until well after they
// have begun to trace. The target checks its own data all the while.
func KillAtRandom(m Machine, times int, flags string, beforeKill func(tracer Job)) {
	m.T.Helper()
	w := m.StartTarget("exec strain")
	w.Do("start-calls")
	began := time.Now()
	first := m.Attach("", flags, w.ID)
	startUp := time.Since(began)
	first.Stop(0)

	random := rand.New(rand.NewPCG(7, 7))
	for i := range times {
		tracer := m.StartAttach("", flags, w.ID)
		// The sleeps choose a moment, and any is right.
		// Start-up is mostly the verifier. A third of the moments are in the tracing itself, and a third in its end.
		if i%3 == 0 {
			time.Sleep(time.Duration(random.Int64N(int64(startUp))))
		} else {
			tracer.Await("tracing")
			if i%3 == 2 {
				tracer.Signal(syscall.SIGINT)
			}
			time.Sleep(time.Duration(random.Int64N(int64(startUp / 10))))
		}
		beforeKill(tracer)
		tracer.Signal(syscall.SIGKILL)
		tracer.Wait()
		w.Do("await-calls 2")
	}

	last := m.Attach("", flags, w.ID)
	faults := w.Do("touch 100")
	if got := last.Stop(0).Datapath("sq"); got < 100 || got > faults {
		m.T.Errorf("a tracer after them all counts %d of 100 faults", got)
	}
	w.Finish(0)
}

// AttachToChains attaches in pairs to a process whose threads live only long
// enough to start the next, and counts a fault from each chain. The tracer with
// the default hooks may miss calls for the given reasons, but fewer than one for each thread.
func AttachToChains(m Machine, attaches int, missedFor ...string) {
	m.T.Helper()
	w := m.StartTarget("exec nice strain")
	w.Do("start-chains")
	const marked = 4 * 6 // pulls and chains
	for range attaches / 2 {
		links := -w.Do("count-links")
		pair := []Attachment{m.StartAttach("", "", w.ID), m.StartAttach("", "--latency=false --hooks tracepoint", w.ID)}
		for _, tracer := range pair {
			tracer.Await("tracing")
		}
		faults := w.Do("pull-chains 4")
		for _, tracer := range pair {
			tracer.Signal(syscall.SIGINT)
		}
		byDefault := pair[0].Ended(0)
		links += w.Do("count-links")
		byDefault.AllowMissedCalls(MissedCalls{Reasons: missedFor, Most: links, Marked: marked})
		byDefault.RequireExact(faults, "sq")
		byTracepoints := pair[1].Ended(0)
		byTracepoints.AllowMissedCalls(MissedCalls{Marked: marked})
		byTracepoints.RequireExact(faults, "sq")
	}
	w.Finish(0)
}
