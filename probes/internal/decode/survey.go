package decode

import (
	"slices"

	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// survey is a buffer's residency, which holds if the buffer proves to have outlived the reading.
type survey struct {
	buffer *buffer
	event  *trace.Residency
}

// Survey reads the residency of some of the buffers that have been named: few enough that the
// ring does not fill meanwhile. It reports whether [Decoder.ConfirmSurvey] and another call are due.
func (d *Decoder) Survey() bool {
	const mostAtOnce = 256
	d.unsurveyed = d.unsurveyed[d.endedFirst():]
	batch := d.unsurveyed[:min(len(d.unsurveyed), mostAtOnce)]
	for rest := batch; len(rest) > 0; {
		p, run := rest[0].process, 1
		for run < len(rest) && (rest[run].process == p || rest[run].process == nil) {
			run++
		}
		if p != nil {
			d.survey(p, rest[:run], false)
		}
		rest = rest[run:]
	}
	clear(batch)
	d.unsurveyed = d.unsurveyed[len(batch):]
	return len(d.surveyed)+len(d.unsurveyed) > 0
}

// endedFirst counts the buffers at the head of the queue that have ended.
func (d *Decoder) endedFirst() int {
	if i := slices.IndexFunc(d.unsurveyed, func(b *buffer) bool { return b.process != nil }); i >= 0 {
		return i
	}
	return len(d.unsurveyed)
}

// SurveyAll reads the residency of every live buffer, and each process's usage, for the end of a trace.
func (d *Decoder) SurveyAll() {
	d.unsurveyed = nil
	for _, pid := range d.Processes() {
		p := d.processes[pid]
		all := make([]*buffer, 0, p.buffers.Len())
		p.buffers.Ascend(func(b *buffer) bool {
			all = append(all, b)
			return true
		})
		d.survey(p, all, true)
		d.usage(p)
	}
}

// ConfirmSurvey emits what was read. The ring must have been drained since.
func (d *Decoder) ConfirmSurvey() {
	for _, s := range d.surveyed {
		if s.buffer.process != nil {
			d.emit(s.event)
		}
	}
	d.surveyed = nil
}

func (d *Decoder) survey(p *process, buffers []*buffer, final bool) {
	if len(buffers) == 0 || !d.kernel.CanWalkPages() {
		return
	}
	folder, err := proc.OpenLive(p.pid)
	if err != nil {
		return
	}
	defer folder.Close()
	before, err := d.kernel.Inspect(kernel.Task(folder.FD))
	if err != nil {
		return
	}
	surveyed, table := d.surveyed, d.kernel.PageTable(before.Pgd)
	for _, b := range buffers {
		if b.process != nil && b.backing != trace.BackingDevice {
			event := residency(folder, table, b.Pages(kernel.PageSize))
			event.Header, event.ID, event.Final = d.Now(p.pid), b.id, final
			surveyed = append(surveyed, survey{b, event})
		}
	}
	// An exit or an exec takes the pages away before its record comes.
	if after, err := d.kernel.Inspect(kernel.Task(folder.FD)); err == nil && after.Pgd == before.Pgd {
		d.surveyed = surveyed
	}
}

func residency(folder proc.Folder, table *kernel.PageTable, r trace.Range) *trace.Residency {
	event := &trace.Residency{Pages: r.Bytes() / kernel.PageSize, Node: -1}
	event.Cold = event.Pages
	table.Walk(r, func(part trace.Range, entry kernel.Entry, huge bool) {
		count := part.Bytes() / kernel.PageSize
		switch entry.State() {
		case kernel.PageAbsent, kernel.PageSwapped, kernel.PageZero:
			return
		case kernel.PageWritable:
			event.Cold -= count
		case kernel.PageHinting, kernel.PageReadOnly:
		}
		if event.Resident == 0 {
			event.Node = folder.Node(part.Start)
		}
		event.Resident += count
		if huge {
			event.Huge += count
		}
	})
	return event
}

// usage emits what /proc says of a process's limits, if it still lives.
func (d *Decoder) usage(p *process) {
	folder, err := proc.OpenLive(p.pid)
	if err != nil {
		return
	}
	defer folder.Close()
	event := &trace.Usage{Header: d.Now(p.pid), MemlockLimit: folder.MemlockLimit(), ForkSafe: folder.ForkSafe()}
	status, _ := folder.Status()
	if facts, err := d.kernel.Inspect(kernel.Task(folder.FD)); err == nil {
		event.MapCount, event.PinnedBytes = int(facts.MapCount), status.PinnedBytes
		d.emit(event)
	}
}
