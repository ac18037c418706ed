package warm

import (
	"math"
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// A provider may allocate its per-slot arrays after the command that creates a queue, and nothing marks
// that moment. So each thread's latest queue is looked at again and again, at growing intervals.
// The hooks themselves look at a queue when its thread creates the next.
const firstSearch, lastSearch = 500 * time.Microsecond, 30 * time.Second

type thread struct{ pid, tid int }

type search struct {
	process *process
	ring    trace.BufferID
	next    time.Time
	pause   time.Duration
}

func (w *Warmer) startSearch(p *process, e *trace.Buffer) {
	array := trace.Buffer{Kind: trace.KindWRID, Device: e.Device}
	if !e.Found && e.Source == trace.SourceKernel && e.Kind.IsQueue() && e.Object != trace.ObjectContext && w.chooses(&array) {
		w.searches[thread{e.PID, e.TID}] = &search{p, e.ID, time.Now().Add(firstSearch), firstSearch}
	}
}

func (w *Warmer) untilSearch() time.Duration {
	until := time.Duration(math.MaxInt64)
	for _, s := range w.searches {
		until = min(until, time.Until(s.next))
	}
	return until
}

func (w *Warmer) searchArrays() {
	var due []*search
	for key, s := range w.searches {
		if s.process.ended || s.pause > lastSearch {
			delete(w.searches, key)
		} else if time.Until(s.next) <= 0 {
			due = append(due, s)
		}
	}
	for _, s := range due {
		if folder, err := proc.OpenLive(s.process.pid); err == nil {
			if facts, err := w.Kernel.Inspect(kernel.Task(folder.FD)); err == nil {
				w.FindArrays(s.process.pid, s.ring, func(address uint64, buffer []byte) { w.spaces.Read(facts.Pgd, address, buffer) })
			}
			folder.Close()
		}
		s.next, s.pause = time.Now().Add(s.pause), 2*s.pause
	}
}
