package decode

import (
	"slices"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// reading is a buffer's residency. It is right only if the buffer was still live when it was read.
type reading struct {
	buffer *buffer
	event  *trace.Residency
}

// NeedsSurvey reports whether a buffer has been named whose residency has not been read.
func (d *Decoder) NeedsSurvey() bool { return len(d.unsurveyed)+len(d.uncompared) > 0 }

// Survey emits the residency of some new buffers: few enough that the ring does not fill
// meanwhile. It calls drain to learn which of them had ended by the time that they were read.
func (d *Decoder) Survey(drain func()) {
	const maxAtOnce = 256
	d.comparePins(maxAtOnce, drain)
	d.unsurveyed = d.unsurveyed[d.leadingEnded():]
	batch := d.unsurveyed[:min(len(d.unsurveyed), maxAtOnce)]
	var readings []reading
	for rest := batch; len(rest) > 0; {
		p, run := rest[0].process, 1
		for run < len(rest) && (rest[run].process == p || rest[run].process == nil) {
			run++
		}
		if p != nil {
			readings = append(readings, d.readResidency(p, rest[:run], false)...)
		}
		rest = rest[run:]
	}
	clear(batch)
	d.unsurveyed = d.unsurveyed[len(batch):]
	if len(readings) > 0 {
		drain()
		d.emitLive(readings)
	}
}

// leadingEnded counts the buffers at the head of the queue that have ended.
func (d *Decoder) leadingEnded() int {
	if i := slices.IndexFunc(d.unsurveyed, func(b *buffer) bool { return b.process != nil }); i >= 0 {
		return i
	}
	return len(d.unsurveyed)
}

// SurveyAll is [Decoder.Survey] for every live buffer, with each process's usage, at the end of a trace.
func (d *Decoder) SurveyAll(drain func()) {
	const maxAtOnce = 4096 // the readings of all would add a tenth to the peak of the tracer's memory
	d.surveyAllPins(drain)
	d.unsurveyed = nil
	var readings []reading
	for _, pid := range d.Processes() {
		p := d.processes[pid]
		if p == nil {
			continue // a drain has brought its exit
		}
		if !p.isKeeper() {
			d.usage(p)
			continue
		}
		d.nameHeirs(p)
		all := make([]*buffer, 0, p.buffers.Len())
		p.buffers.Ascend(func(b *buffer) bool {
			all = append(all, b)
			return true
		})
		for batch := range slices.Chunk(all, maxAtOnce) {
			if readings = append(readings, d.readResidency(p, batch, true)...); len(readings) >= maxAtOnce {
				drain()
				d.emitLive(readings)
				readings = nil
			}
		}
		if d.processes[pid] == p {
			d.usage(p)
		}
	}
	drain()
	d.emitLive(readings)
}

func (d *Decoder) emitLive(readings []reading) {
	for _, r := range readings {
		if r.buffer.process != nil {
			d.emit(r.event)
		}
	}
}

func (d *Decoder) readResidency(p *process, buffers []*buffer, final bool) []reading {
	if len(buffers) == 0 || !d.canWalkPages {
		return nil
	}
	live := d.machine.Open(p.pid)
	if live == nil {
		return nil
	}
	defer live.Close()
	var readings []reading
	var ranges []trace.Range
	for _, b := range buffers {
		if b.process != nil && b.backing != trace.BackingDevice {
			readings, ranges = append(readings, reading{buffer: b}), append(ranges, b.Pages(kernel.PageSize))
		}
	}
	events := live.Residency(ranges)
	for i, event := range events {
		event.Header, event.ID, event.Final = d.Now(p.pid), readings[i].buffer.id, final
		readings[i].event = event
	}
	return readings[:len(events)]
}

// usage emits a process's limits, if it still lives.
func (d *Decoder) usage(p *process) {
	live := d.machine.Open(p.pid)
	if live == nil {
		return
	}
	defer live.Close()
	if event := live.Usage(); event != nil {
		event.Header = d.Now(p.pid)
		d.emit(event)
	}
}
