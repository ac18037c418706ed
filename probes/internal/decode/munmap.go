package decode

import (
	"cmp"
	"math"
	"slices"
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() { register(kernel.RecordUnmapped, (*Decoder).onUnmapped) }

var everything = trace.Range{End: math.MaxUint64}

// munmap is reported as it begins, since another thread may map the range again
// before it returns. It takes effect at the first of those two, unless the kernel refuses it.
func (d *Decoder) munmap(c *memoryCall) {
	kept := &struct {
		memoryCall
		record kernel.Call
	}{*c, *c.Call} // neither outlasts this record
	kept.Call = &kept.record
	c.process.unmapping = append(c.process.unmapping, &kept.memoryCall)
}

func (c *memoryCall) unmapped() trace.Range { return pages(c.Args[0], c.Args[1]) }

func (d *Decoder) onUnmapped(record kernel.Record) {
	r := kernel.As[kernel.Unmapped](record)
	p, tid := d.process(&r.Head), int(r.Head.Tid)
	event := trace.Operation{
		Range: span(r.Address, r.Bytes), Activity: trace.ActivityMunmap, Duration: time.Duration(r.Duration),
		Errno: errnoOf(r.Result), Stack: p.context(record).Stack,
	}
	if c := p.takeUnmap(func(c *memoryCall) bool { return c.header.TID == tid }); c != nil {
		event.Stack = cmp.Or(event.Stack, c.stack)
		if r.Result == 0 {
			d.unmap(c, c.unmapped())
		}
	}
	d.operation(p, &r.Head, r.Began, event)
}

// finishUnmap carries out a thread's munmap, if it is in one.
func (d *Decoder) finishUnmap(p *process, tid int) {
	if c := p.takeUnmap(func(c *memoryCall) bool { return c.header.TID == tid }); c != nil {
		d.unmap(c, c.unmapped())
	}
}

// finishUnmaps carries out the munmap calls that made room for a new mapping.
func (d *Decoder) finishUnmaps(p *process, r trace.Range) {
	overlaps := func(c *memoryCall) bool { return !c.unmapped().Intersect(r).Empty() }
	for c := p.takeUnmap(overlaps); c != nil; c = p.takeUnmap(overlaps) {
		d.unmap(c, c.unmapped())
	}
}

// takeUnmap removes the first munmap that matches from those in progress. It returns nil if none does.
func (p *process) takeUnmap(matches func(*memoryCall) bool) *memoryCall {
	i := slices.IndexFunc(p.unmapping, matches)
	if i < 0 {
		return nil
	}
	c := p.unmapping[i]
	p.unmapping = slices.Delete(p.unmapping, i, i+1)
	return c
}
