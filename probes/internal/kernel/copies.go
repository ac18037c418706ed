package kernel

import (
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// hookRuns tells how many events a hook has missed since the trace began.
type hookRuns struct {
	first   *ebpf.Program // the copy that runs first
	rescues func() uint64 // of the spares, or nil
	before  int64         // the balance at that time
}

// balance is the skipped runs less the rescues. A rescue follows its skip, so it is read first: the result is never too low.
func (h *hookRuns) balance() (skipped int64) {
	if h.rescues != nil {
		skipped -= int64(h.rescues())
	}
	if stats, err := h.first.Stats(); err == nil {
		skipped += int64(stats.RecursionMisses)
	}
	return skipped
}

// missed also corrects a starting balance that counted a thread on its way to a spare, which would hide a loss.
func (h *hookRuns) missed() uint64 {
	now := h.balance()
	h.before = min(h.before, now)
	return uint64(now - h.before)
}

// ForgetSkips begins the count of [Kernel.Skipped], and must come before any process is traced. While
// programs are being loaded, the loading threads often preempt each other in hooks that still lack their spares.
func (k *Kernel) ForgetSkips() {
	const tries, pause = 25, 2 * time.Millisecond
	for _, hook := range k.hooks {
		attached := hook.before
		hook.before = hook.balance()
		for try := 0; try < tries && hook.rescues != nil && hook.before > attached; try++ {
			time.Sleep(pause)
			hook.before = min(hook.before, hook.balance())
		}
	}
}

func (k *Kernel) countMisses(hook *hookRuns) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.hooks = append(k.hooks, hook)
}

// attachCopies puts a program on a function by fentry, or on its tracepoint if function is "",
// with its spares if the kernel calls for them. It returns the links that it made, also with an error.
func (k *Kernel) attachCopies(name, function string) (links []link.Link, err error) {
	spec, copies := *k.spec.Programs[name], copiesOn(function)
	attach := func(program *ebpf.Program) (link.Link, error) {
		return link.AttachRawTracepoint(link.RawTracepointOptions{Name: spec.AttachTo, Program: program})
	}
	if function != "" {
		spec.AttachTo = function
		attach = func(program *ebpf.Program) (link.Link, error) {
			return link.AttachTracing(link.TracingOptions{Program: program})
		}
	}

	hook, specs := &hookRuns{}, []ebpf.ProgramSpec{spec}
	if s := k.spares; s != nil && copies > 1 {
		slot := s.slotOf(name + " " + function)
		hook.rescues = func() uint64 { return s.rescues(slot) }
		specs = slices.Repeat(specs, copies)
		for i := range specs {
			specs[i].Instructions = s.copyOf(spec.Instructions, slot, i)
		}
	}
	programs := make([]*ebpf.Program, len(specs))
	for i := range specs {
		if programs[i], err = k.loadSpec(&specs[i]); err != nil {
			return nil, err
		}
	}
	hook.first = programs[0]

	// A tracepoint runs its oldest program first, and a function its newest.
	if function != "" {
		slices.Reverse(programs)
	}
	for _, program := range programs {
		attached, err := attach(program)
		if err != nil {
			return links, err
		}
		links = append(links, attached)
	}
	hook.before = hook.balance()
	k.countMisses(hook)
	return links, nil
}
