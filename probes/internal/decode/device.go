package decode

import (
	"cmp"
	"fmt"
	"slices"

	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// device returns the name of an object's device, which has had its event by then.
func (d *Decoder) device(header trace.Header, raw *kernel.Object) string {
	name := kernel.String(raw.Device[:])
	if name == "" {
		name = d.deviceAt(raw.Special)
	}
	d.devices[raw.Special] = name
	d.describe(header, name, driver.ID(raw.Driver))
	return name
}

// deviceAt names the device of a uverbs node, which may have been removed since.
func (d *Decoder) deviceAt(special uint32) string {
	return cmp.Or(d.machine.DeviceOf(special), d.devices[special], "an unknown device")
}

func (d *Decoder) describe(header trace.Header, name string, id driver.ID) {
	if !d.described[name] {
		d.described[name] = true
		d.emit(&trace.Device{Header: trace.Header{Time: header.Time}, Name: name, Driver: id.String(), Node: d.machine.DeviceNode(name)})
		if i := slices.IndexFunc(d.Problems, func(p driver.Problem) bool { return p.Driver == id && p.Partial }); i >= 0 {
			d.Warn(fmt.Sprintf("%s %v", name, d.Problems[i].Err))
		}
	}
}

func (d *Decoder) startRDMA(p *process) {
	if !p.usesRDMA {
		p.usesRDMA = true
		d.firstUsage(p)
	}
}

// reportNoTable reports an object whose memory cannot be read from the kernel.
func (d *Decoder) reportNoTable(o *object) {
	reason := fmt.Sprintf("there is no table for its driver (%s), or no BTF for that module; see --btf", o.driver)
	for _, id := range []driver.ID{o.driver, driver.Any} {
		if i := slices.IndexFunc(d.Problems, func(p driver.Problem) bool { return p.Driver == id && !p.Partial }); i >= 0 {
			reason = d.Problems[i].Err.Error()
			break
		}
	}
	d.Incomplete(fmt.Sprintf("the rings of %s cannot be told apart: %s", o.device, reason))
	d.Warn(fmt.Sprintf("on %s, memory that a queue pins or maps during the trace is listed as kind queue", o.device))
}

// mapDevice decodes the mapping of a device node: a ring, registers, or neither.
func (d *Decoder) mapDevice(c *memoryCall, r trace.Range, offset uint64) {
	p, file := c.process, c.file
	if !file.uverbs {
		if name := d.deviceAt(file.special); proc.IsUverbs(file.Path) && !d.isMissing(kernel.GroupRDMAMaps) {
			d.Incomplete(fmt.Sprintf("%s was in use before its module could be hooked", name))
		} else if proc.IsUverbs(file.Path) {
			d.reportMissingRDMA(name)
		}
		return
	}
	if o := p.lastWithoutTable; o != nil && o.special == file.special && o.thread == c.header.TID && sameSite(o.stack, c.stack) {
		b := d.name(p, o.event(c.header, trace.KindQueue, r, trace.BackingMapped))
		o.rings = append(o.rings, &ring{object: o, buffer: b})
		return
	}
	d.nameDeviceMapping(p, trace.Buffer{Header: c.header, Range: r, Stack: c.stack}, mappingKey{file.special, offset}, file.driver)
}

func (d *Decoder) nameDeviceMapping(p *process, event trace.Buffer, key mappingKey, id driver.ID) {
	if r := p.unmappedRings[key]; r != nil {
		delete(p.unmappedRings, key)
		r.buffer = d.name(p, r.object.event(event.Header, r.Kind, span(event.Start, r.Bytes).Intersect(event.Range), r.Backing))
	} else if kind, ok := driver.MappingKind(id, key.offset/kernel.PageSize); ok && p.isWritable(event.Start) {
		event.Kind, event.Object, event.Device, event.Backing = kind, trace.ObjectContext, d.deviceAt(key.special), trace.BackingMapped
		d.describe(event.Header, event.Device, id)
		d.name(p, event).mappingOnly = true
	}
}

func (p *process) isWritable(address uint64) bool {
	m := p.space.At(address).Value
	return m == nil || m.Writable
}
