package kernel

import (
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// hookRuns tells how many events a hook has missed since it was attached.
type hookRuns struct {
	first   *ebpf.Program // the copy that runs first
	rescues func() uint64 // of the spares, or nil
	before  int64         // the balance when the last copy was attached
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

func (h *hookRuns) missed() uint64 { return uint64(max(0, h.balance()-h.before)) }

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
