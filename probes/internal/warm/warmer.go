// Package warm takes the faults that the buffers of traced processes would take later.
// It learns of them from the events of a session, and adds a [trace.Warm] for each.
package warm

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/internal/pretouch"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// Config says what to warm, and connects a [Warmer] to its session.
type Config struct {
	Kinds    []trace.Kind // none means every queue buffer
	Devices  []string     // none means all, and buffers that have none
	MaxBytes uint64
	DryRun   bool

	Kernel *kernel.Kernel
	Now    func() time.Duration // the clock of the events
	Emit   func(trace.Event)
	// Drain has the events so far passed to [Warmer.Observe].
	Drain func()
	// ListedBytes returns how much of a process's VmPin is in ranges that the session knows.
	ListedBytes func(pid int) uint64
	// FindArrays names the per-slot arrays that go with a ring, given a way to read its process.
	FindArrays func(pid int, ring trace.BufferID, read func(address uint64, buffer []byte))
}

// Warmer is for one goroutine at a time.
type Warmer struct {
	Config
	spaces    *kernel.Spaces
	helper    *pretouch.Helper // nil after one has failed, until the next is needed
	huge      hugeSizes
	processes map[int]*process
	due       map[*process]struct{}
	searches  map[thread]*search
	spent     uint64 // of MaxBytes, by live buffers and children
	// incomplete says that the session has missed something, which may be a pin.
	incomplete bool
}

// process lasts until an exit or an exec.
type process struct {
	pid int
	// knownAt is a moment of CLOCK_BOOTTIME at which it had its id. One that began later is another process.
	knownAt time.Duration
	ended   bool
	stuck   bool // the last wait for it ran out, so the next is short

	buffers map[trace.BufferID]*buffer // those that are pinned, chosen or both
	pins    pins
	fresh   []*buffer // chosen, and not looked at yet

	fork  *trace.Process // the first since it was last warmed
	child *process       // its latest
	spent uint64         // on copies of its parent's pages, which end with it
}

type buffer struct {
	*trace.Buffer
	pages         trace.Range
	chosen, ended bool
	counted       uint64 // of its own bytes, against MaxBytes
	spent         uint64 // those, and what huge pages brought in beside them
}

// New returns an error that says why, unless warming works on this host.
func New(config Config) (*Warmer, error) {
	w := &Warmer{
		Config: config, spaces: config.Kernel.Spaces(),
		processes: map[int]*process{}, due: map[*process]struct{}{}, searches: map[thread]*search{},
	}
	if !w.Kernel.CanWalkPages() || w.spaces == nil {
		return nil, errors.New("this kernel's page tables or mappings cannot be read; report this kernel and machine")
	}
	if err := w.try(); err != nil {
		w.Close()
		return nil, err
	}
	w.Kernel.WakeForWarming()
	return w, nil
}

// Close ends the helper.
func (w *Warmer) Close() {
	if w.helper != nil {
		w.helper.Close()
		w.helper = nil
	}
}

// SinceBoot reads CLOCK_BOOTTIME.
func SinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // it fails only for a bad argument
	return time.Duration(now.Nano())
}

// Observe takes the session's next event. It only takes notes, so it may be called from within [Warmer.Round].
func (w *Warmer) Observe(event trace.Event) {
	switch e := event.(type) {
	case *trace.Process:
		child := w.begin(e.Header)
		if parent := w.processes[e.Parent]; parent != nil && e.Origin == trace.OriginFork && len(parent.buffers) > 0 {
			parent.fork, parent.child, w.due[parent] = cmp.Or(parent.fork, e), child, struct{}{}
		}
	case *trace.Exec:
		w.begin(e.Header)
	case *trace.Exit:
		w.end(w.processes[e.PID])
	case *trace.Notice:
		w.incomplete = w.incomplete || e.Incomplete
	case *trace.Loss:
		w.incomplete = w.incomplete || e.Others > 0
	case *trace.Buffer:
		if p := w.processes[e.PID]; p != nil {
			w.release(p, e.Replaces)
			w.add(p, e)
		}
	case *trace.Release:
		if p := w.processes[e.PID]; p != nil {
			w.release(p, e.ID)
		}
	}
}

func (w *Warmer) begin(head trace.Header) *process {
	w.end(w.processes[head.PID])
	age := w.Now() - head.Time
	p := &process{pid: head.PID, knownAt: SinceBoot() - age, buffers: map[trace.BufferID]*buffer{}}
	w.processes[p.pid] = p
	return p
}

func (w *Warmer) end(p *process) {
	if p == nil {
		return
	}
	for id := range p.buffers {
		w.release(p, id)
	}
	w.spent -= p.spent
	p.ended, p.child = true, nil
	delete(w.processes, p.pid)
	delete(w.due, p)
}

func (w *Warmer) add(p *process, e *trace.Buffer) {
	b := &buffer{Buffer: e, pages: e.Pages(kernel.PageSize), chosen: w.chooses(e)}
	if e.Backing == trace.BackingPinned {
		p.pins.add(b)
	}
	if b.chosen {
		p.fresh, w.due[p] = append(p.fresh, b), struct{}{}
	}
	if b.chosen || e.Backing == trace.BackingPinned {
		p.buffers[e.ID] = b
	}
	w.startSearch(p, e)
}

func (w *Warmer) release(p *process, id trace.BufferID) {
	if b := p.buffers[id]; b != nil {
		w.spent -= b.spent
		b.ended = true
		p.pins.remove(b)
		delete(p.buffers, id)
	}
}

// chooses says whether a buffer's cold pages are warmed, or else reported as left cold.
func (c *Config) chooses(e *trace.Buffer) bool {
	switch {
	case e.Backing == trace.BackingMapped || e.Backing == trace.BackingDevice:
		return false
	case len(c.Devices) > 0 && !slices.Contains(c.Devices, e.Device):
		return false
	case len(c.Kinds) == 0:
		return e.Kind.IsQueue()
	}
	return slices.Contains(c.Kinds, e.Kind) || isUnsplit(e) && slices.Contains(c.Kinds, trace.KindDEVX)
}

// isUnsplit is true of DEVX memory that holds queues at unknown places, and perhaps gigabytes of other data.
func isUnsplit(e *trace.Buffer) bool {
	return e.Kind == trace.KindQueue && e.Object == trace.ObjectDEVX
}

// Idle returns how long it is until [Warmer.Round] has work, unless an event brings some.
func (w *Warmer) Idle() time.Duration {
	if len(w.due) > 0 {
		return 0
	}
	return w.untilSearch()
}

// Round warms the new buffers, and all those of a process that has forked.
func (w *Warmer) Round() {
	defer w.searchArrays()
	if len(w.due) == 0 {
		return
	}
	w.huge.refresh()
	for _, p := range slices.SortedFunc(maps.Keys(w.due), func(a, b *process) int { return a.pid - b.pid }) {
		delete(w.due, p)
		buffers, fork := p.fresh, p.fork
		if p.fresh, p.fork = nil, nil; fork != nil {
			buffers = slices.Collect(maps.Values(p.buffers))
		}
		if buffers = slices.DeleteFunc(buffers, func(b *buffer) bool { return b.ended || !b.chosen }); len(buffers) == 0 {
			continue
		}
		slices.SortFunc(buffers, func(a, b *buffer) int { return cmp.Compare(a.ID, b.ID) })
		if v := w.visit(p); v != nil {
			for _, b := range buffers {
				v.warm(b, fork)
			}
			v.close()
		}
	}
}

// charge counts warmed pages against MaxBytes for as long as the buffer lives, each once. Copies that
// a fork makes necessary count too, for as long as the child has the originals.
func (w *Warmer) charge(p *process, b *buffer, warmed, added uint64) {
	if b.ended {
		return
	}
	first, beside := min(warmed, b.pages.Bytes()-b.counted), added-min(added, warmed)
	b.counted += first
	b.spent += first + beside
	w.spent += first + beside
	if copies := min(added, warmed-first); p.child != nil && !p.child.ended {
		p.child.spent += copies
		w.spent += copies
	}
}
