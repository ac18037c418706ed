package decode

import (
	"math"
	"syscall"

	"golang.org/x/sys/unix"

	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() { register(kernel.RecordRefusal, (*Decoder).onRefusal) }

func (d *Decoder) onRefusal(record kernel.Record) {
	r := kernel.As[kernel.Refusal](record)
	p := d.process(&r.Head)
	c := p.knownControl(int(r.Head.Tid))
	if c == nil || !c.Action.Creates() && c.Action != trace.ActionReregister {
		return
	}
	event := &trace.Refusal{Header: d.header(&r.Head), OutOfMemory: r.OutOfMemory, Size: exceededLimit(r, &c.Control)}
	if status := syscall.WaitStatus(r.ExitCode); status.Signaled() {
		event.Signal = status.Signal()
	}
	if r.Obstacle.Found {
		event.Page = p.refusedPage(&r.Obstacle)
	}
	if r.ObjectLimit >= 0 {
		event.Objects = trace.Limit{Name: kernel.String(r.RdmaCgroup[:]), Most: uint64(r.ObjectLimit), Wanted: uint64(r.ObjectLimit) + 1}
	}
	if r.MemoryPages > 0 && r.MemoryPages < math.MaxInt64/kernel.PageSize { // the latter is no limit
		used := r.UsedPages
		if r.OutOfMemory {
			used = r.PeakPages // the kernel may have begun to take its pages
		}
		event.Memory = trace.Limit{Name: kernel.String(r.MemoryCgroup[:]), Most: r.MemoryPages * kernel.PageSize, Wanted: used * kernel.PageSize}
	}
	d.emit(event)
}

func exceededLimit(r *kernel.Refusal, call *driver.Control) trace.Limit {
	for i, limit := range driver.DeviceLimits {
		wanted := call.Bytes
		for _, index := range limit.Sizes {
			wanted = max(wanted, uint64(r.Sizes[index]))
		}
		// An on-demand registration may be of the whole address space.
		if most := r.DeviceLimits[i]; limit.Object == call.Object && most > 0 && wanted > most && call.Access&trace.AccessOnDemand == 0 {
			return trace.Limit{Name: limit.Name, Most: most, Wanted: wanted}
		}
	}
	return trace.Limit{}
}

func (p *process) refusedPage(o *kernel.Obstacle) trace.RefusedPage {
	const read, write, shared, device = 0x1, 0x2, 0x80, 0x400 | 0x4000 // VM_READ, VM_WRITE, VM_MAYSHARE, VM_PFNMAP and VM_IO
	state := kernel.Entry(o.Entry).State()
	page := trace.RefusedPage{
		Found: true, Address: o.Address, Mapped: trace.Range{Start: o.VmStart, End: o.VmEnd},
		Readable: o.VmFlags&read != 0, Writable: o.VmFlags&write != 0, Shared: o.VmFlags&shared != 0, OfDevice: o.VmFlags&device != 0,
		Marked: o.Entry != 0 && o.Entry&1 == 0 && state != kernel.PageHinting,
	}
	if mapping := p.space.At(o.Address).Value; mapping != nil && !page.Mapped.Empty() {
		page.Mapping = mapping.Name
	}
	switch o.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		page.FileSystem, page.Offset, page.FileBytes = kernel.String(o.FileSystem[:]), o.Offset, o.FileBytes
	case unix.S_IFCHR:
		page.OfDevice = page.OfDevice || page.Shared // a private one is /dev/zero
	}
	return page
}
