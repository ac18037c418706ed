package decode

import (
	"path"
	"slices"

	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// Marks takes the ranges whose marks must stay in the kernel's filter. [kernel.Filter] explains the methods.
type Marks interface {
	KeepBuffer(view *kernel.FilterView, r trace.Range)
	KeepCode(view *kernel.FilterView, r trace.Range)
	KeepPin(view *kernel.FilterView, r trace.Range)
	KeepShared(view *kernel.FilterView)
}

// NeedsMarks reports whether [Decoder.KeepMarks] has anything to keep for a process.
func (d *Decoder) NeedsMarks(pid int) bool {
	p := d.processes[pid]
	return p != nil && (p.usesRDMA || p.buffers.Len()+p.announced.slots.Len()+len(p.announced.filling)+
		len(p.objects)+len(p.pinned.byUmem)+len(p.providers) > 0)
}

// SetFilterView says how a live process reads the filter. One that is forked later brings its own view.
func (d *Decoder) SetFilterView(pid int, view kernel.FilterView) { d.processes[pid].view = view }

// KeepMarks gives marks all that has a name, or may get one with no hook to mark it again.
func (d *Decoder) KeepMarks(marks Marks) {
	for _, p := range d.processes {
		// The users of an address space mostly have one view.
		first := p.users[slices.IndexFunc(p.users, func(user *process) bool { return user.view == p.view })]
		if p != first || !d.NeedsMarks(p.pid) {
			continue
		}
		marks.KeepShared(&p.view)
		p.markedData(func(r trace.Range) { marks.KeepBuffer(&p.view, r) })
		for _, pin := range p.pinned.byUmem {
			marks.KeepPin(&p.view, pin.Range)
		}
		if p.view.HasProvider {
			for _, r := range p.providerCode() {
				marks.KeepCode(&p.view, r)
			}
		}
	}
}

func (p *program) markedData(keep func(trace.Range)) {
	p.buffers.Ascend(func(b *buffer) bool {
		keep(b.Range)
		return true
	})
	// A slot may have come with a fork, or wait for the program to map its memory again.
	p.announced.slots.Ascend(func(s *slot) bool {
		if s.event != nil {
			keep(s.event.Range)
			keep(s.at)
		}
		return true
	})
	for _, r := range p.announced.filling {
		keep(r)
	}
	// A queue may yet be found inside any of these.
	for _, pin := range p.pinned.byUmem {
		keep(pin.Range)
	}
	for _, o := range p.objects {
		for _, r := range o.rings {
			if r.buffer != nil && r.buffer.process == nil {
				keep(r.buffer.Range)
			}
		}
	}
}

func (p *program) noteProvider(postSend uint64) {
	const maxProviders = 256 // a program can put any number there
	if !slices.Contains(p.providers, postSend) {
		p.providers = append(p.providers[max(len(p.providers)+1-maxProviders, 0):], postSend)
	}
}

// providerCode returns all the code if it is not yet known which part is a provider.
func (p *program) providerCode() []trace.Range {
	var known, all []trace.Range
	for _, address := range p.providers {
		known = append(known, span(address, 1))
	}
	for mapping := range p.space.Within(everything) {
		if !mapping.Value.Executable {
			continue
		}
		if all = append(all, mapping.Range); driver.IsProvider(path.Base(mapping.Value.Name)) {
			known = append(known, mapping.Range)
		}
	}
	if len(known) == 0 {
		return all
	}
	return known
}
