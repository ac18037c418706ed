package decode

import (
	"fmt"
	"maps"
	"slices"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// queue has a pin's scatter list compared with the page table at the next survey.
func (d *Decoder) queue(pin *heldPin) {
	if !pin.queued {
		pin.queued, d.uncompared = true, append(d.uncompared, pin)
	}
}

// SurveyDropped asks for the frames at some of the pinned addresses whose pages
// were dropped. The kernel may have filled those again with no fault, as for O_DIRECT.
func (d *Decoder) SurveyDropped() {
	const maxAtOnce = 64
	for _, p := range d.processes {
		if len(p.pinned.frames.disturbed) == 0 {
			continue
		}
		if live := d.machine.Open(p.pid); live != nil {
			left := maxAtOnce // a map's order is random, so each block has its turn
			for start := range p.pinned.frames.disturbed {
				if left--; left >= 0 {
					live.SendFrames(span(start, blockBytes))
				}
			}
			live.Close()
		}
	}
}

// surveyAllPins compares every pin with the page table.
func (d *Decoder) surveyAllPins(drain func()) {
	const maxAtOnce = 256
	for _, pid := range d.Processes() {
		p := d.processes[pid]
		if p == nil || len(p.pinned.byUmem) == 0 { // a drain may have ended it
			continue
		}
		for _, pin := range p.pinned.byUmem {
			if !pin.checked {
				d.queue(pin)
			}
		}
		if live := d.machine.Open(pid); live != nil {
			for batch := range slices.Chunk(slices.Sorted(maps.Keys(p.pinned.frames.blocks)), maxAtOnce) {
				for _, start := range batch {
					live.SendFrames(span(start, blockBytes))
				}
				drain()
			}
			live.Close()
		}
	}
	slices.SortStableFunc(d.uncompared, func(a, b *heldPin) int { return int(a.newestBuffer() - b.newestBuffer()) })
	d.CompareQueuedPins(drain)
}

// CompareQueuedPins compares the pins that wait for it, such as those from before the trace.
func (d *Decoder) CompareQueuedPins(drain func()) {
	const maxAtOnce = 256
	// What a drain adds meanwhile must not keep this from ending.
	for left := len(d.uncompared); left > 0; left -= maxAtOnce {
		d.comparePins(maxAtOnce, drain)
	}
}

func (pin *heldPin) newestBuffer() int64 {
	if len(pin.buffers) == 0 {
		return 0
	}
	return int64(pin.buffers[len(pin.buffers)-1].id)
}

// comparePins takes some pins from the queue, newest first. It calls drain to
// learn which of them had been released by the time that they were read.
func (d *Decoder) comparePins(count int, drain func()) {
	rest := max(len(d.uncompared)-count, 0)
	batch := slices.Clone(d.uncompared[rest:])
	if len(batch) == 0 {
		return
	}
	d.uncompared = slices.Delete(d.uncompared, rest, len(d.uncompared))
	slices.Reverse(batch)

	opened := map[*process]Process{}
	comparisons, pids, faulted := make([]*kernel.PinComparison, len(batch)), make([]int, len(batch)), make([]bool, len(batch))
	for i, pin := range batch {
		pin.queued, faulted[i], pin.faulted = false, pin.faulted, false
		if pin.process == nil || !d.canWalkPages {
			continue
		}
		if pids[i] = pin.process.pid; opened[pin.process] == nil {
			opened[pin.process] = d.machine.Open(pids[i])
		}
		if live := opened[pin.process]; live != nil {
			comparisons[i] = live.ComparePin(pin.umem)
		}
	}
	drain()
	for i, pin := range batch {
		if pin.process != nil && comparisons[i] != nil {
			d.takeComparison(pin, comparisons[i], opened[pin.process])
		} else if faulted[i] {
			d.Incomplete(fmt.Sprintf("the shared memory that is pinned at %#x faulted, and was released before its pages could be compared: the pin may have been stale", pin.Start))
		}
	}
	for _, live := range opened {
		if live != nil {
			live.Close()
		}
	}
}

func (d *Decoder) takeComparison(pin *heldPin, comparison *kernel.PinComparison, live Process) {
	p := pin.process
	for _, b := range slices.Backward(pin.buffers) {
		for _, r := range comparison.Replaced {
			if r = r.Intersect(b.Pages(kernel.PageSize)); b.process != nil && !r.Empty() {
				d.emit(&trace.PinCheck{Header: d.Now(p.pid), Range: r, ID: b.id, Replaced: true})
			}
		}
	}
	if !pin.Empty() {
		return
	}
	// It came before the trace, and is watched from now on.
	pin.Range = comparison.Pages
	if comparison.Frames == nil || !live.MarkPinned(pin.Range) || !d.keepFrames(pin) {
		p.pinned.unchecked.Set(pin.Range, pin)
		return
	}
	pin.buffers = nil
	replaced := comparison.Replaced
	for i, frame := range comparison.Frames {
		address := pin.Start + uint64(i)*kernel.PageSize
		if len(replaced) > 0 && address >= replaced[0].End {
			replaced = replaced[1:]
		}
		if page, _ := p.pinned.frames.at(address); page.frame == 0 && (len(replaced) == 0 || !replaced[0].Contains(address)) {
			p.pinned.frames.set(address, frame)
		}
	}
}
