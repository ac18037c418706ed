package warm

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/internal/pretouch"
	"qtrace/internal/spans"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// Patience is how long a process's mmap lock, or one call, is waited for.
const Patience = 5 * time.Second

// A visit is one round's work on one process.
type visit struct {
	*Warmer
	process *process
	folder  proc.Folder
	facts   kernel.TaskFacts

	// unlisted says that the process has pins whose ranges are not known, so any page may be pinned.
	unlisted bool

	nextDrain time.Time
	// stopped says why nothing more is tried in this visit.
	stopped *trace.ColdReason
	// spare is the memory that the process may be given, as read when sinceRead was 0.
	spare, sinceRead uint64
	spareKnown       bool
	forecast         spans.Map[struct{}] // what a dry run would have warmed
}

// visit returns nil unless the id is still that of the process, with the same program.
func (w *Warmer) visit(p *process) *visit {
	main, err := proc.Open(p.pid)
	if err != nil {
		return nil
	}
	defer main.Close()
	folder, err := proc.OpenLive(p.pid)
	if err != nil {
		return nil
	}
	v := &visit{Warmer: w, process: p, folder: folder}
	v.facts, err = w.Kernel.Inspect(kernel.Task(folder.FD))
	// The record of an exit precedes any new use of the id. The time of its start serves if that record is lost.
	if v.drain(); err != nil || p.ended || !main.StartedBy(p.knownAt) {
		v.close()
		return nil
	}
	v.unlisted = v.hasUnlistedPins()
	return v
}

// hasUnlistedPins holds the known pins against VmPin, which covers every way to miss one. A session that
// has missed nothing is not asked, since VmPin also has io_uring's buffers, and pins that are being taken.
func (v *visit) hasUnlistedPins() bool {
	if !v.incomplete && v.Kernel.CanWalkObjects() {
		return false
	}
	const tries = 3 // another thread may be inside a registration
	for range tries {
		before, _ := v.folder.Status()
		v.drain()
		after, _ := v.folder.Status()
		if pinned := max(before.PinnedBytes, after.PinnedBytes); pinned == 0 || pinned <= v.ListedBytes(v.process.pid) {
			return false
		}
	}
	return true
}

func (v *visit) drain() {
	began := time.Now()
	v.Drain()
	v.nextDrain = time.Now().Add(min(time.Since(began), time.Second))
}

// keepUp drains the ring, unless that would leave less than half of the time for warming.
func (v *visit) keepUp() {
	if !time.Now().Before(v.nextDrain) {
		v.drain()
	}
}

func (v *visit) close() { v.folder.Close() }

// isGone reports whether the address space has ended.
func (v *visit) isGone() bool {
	now, err := v.Kernel.Inspect(kernel.Task(v.folder.FD))
	return err != nil || v.process.ended || now.Mm != v.facts.Mm || now.Pgd != v.facts.Pgd
}

// await calls done until it reports true, and keeps the ring from filling meanwhile. If the time runs out, the visit stops.
func (v *visit) await(done func() bool) {
	limit := Patience
	if v.process.stuck {
		limit /= 500
	}
	for began := time.Now(); ; v.keepUp() {
		// In this order, a tracer that was itself held up tries once more.
		late := time.Since(began) > limit
		if done() {
			return
		}
		if late {
			v.process.stuck, v.stopped = true, new(trace.ColdBusy)
			return
		}
	}
}

// region waits until the mmap lock is free, so that no call queues up behind the process's own.
func (v *visit) region(address uint64) (region kernel.Region, ok bool) {
	v.await(func() bool {
		if region, ok = v.spaces.Region(v.facts.Mm, address); !ok {
			time.Sleep(50 * time.Microsecond)
		}
		return ok || v.isGone()
	})
	if !ok && v.stopped == nil {
		v.stopped = new(trace.ColdFailed)
	}
	v.process.stuck = v.process.stuck && !ok
	return region, ok
}

// touch has the helper take the faults of a range. If that fails, the visit stops.
func (v *visit) touch(r trace.Range, node int) {
	err := v.startHelper()
	if err == nil {
		err = v.helper.Begin(pretouch.Request{Thread: v.folder.ID, Folder: v.folder.FD, Address: r.Start, Bytes: r.Bytes(), Node: node})
	}
	if err == nil {
		v.await(func() bool {
			err = v.helper.Wait(time.Millisecond)
			return !errors.Is(err, pretouch.ErrPending)
		})
	}
	switch {
	case err == nil:
	case errors.Is(err, unix.EPERM):
		v.stopped = new(trace.ColdPermission)
	case errors.Is(err, pretouch.ErrGone):
		v.stopped = new(trace.ColdFailed)
	case errors.Is(err, pretouch.ErrPending):
		v.Close()
	default:
		v.stopped = new(trace.ColdFailed)
		v.Close()
	}
}

func (w *Warmer) startHelper() (err error) {
	if w.helper == nil {
		w.helper, err = pretouch.Start()
	}
	return err
}

// memoryToSpare reads the limits again every few megabytes, since the process goes on allocating too.
func (v *visit) memoryToSpare() uint64 {
	const readEvery = 4 << 20
	if !v.spareKnown || v.sinceRead >= readEvery && !v.DryRun {
		v.spare, v.sinceRead, v.spareKnown = v.folder.MemoryToSpare(), 0, true
	}
	return v.spare - min(v.spare, v.sinceRead)
}

// node returns where the thread that created a buffer would put its pages.
func (v *visit) node(b *buffer) int {
	folder := v.folder
	if creator, err := proc.Open(b.TID); err == nil {
		defer creator.Close()
		folder = creator
	}
	return folder.LocalNode(v.spaces.PolicyNodes(v.facts.Mm))
}

// IsLocked waits for a thread's mmap lock to be free, and reports whether it stayed held.
func (w *Warmer) IsLocked(folder proc.Folder) bool {
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		late := time.Since(began) > Patience
		if facts, err := w.Kernel.Inspect(kernel.Task(folder.FD)); err != nil || !w.spaces.Locked(facts.Mm) {
			return false
		}
		if late {
			return true
		}
	}
}

// HasStuck reports whether the last wait for some process ran out.
func (w *Warmer) HasStuck() bool {
	for _, p := range w.processes {
		if p.stuck {
			return true
		}
	}
	return false
}
