package snapshot

import (
	"iter"
	"slices"
	"time"
	"unsafe"

	"qtrace/report"
	"qtrace/trace"
)

// A chunk ends at whichever of these comes first.
const (
	chunkEvents = 4096
	chunkTime   = time.Second
)

// window is the latest events, in the order of the stream.
type window struct {
	chunks []*chunk // oldest first
	bytes  int
	// cut is the latest time that any event which has left tells of, or -1. The window has every event that is later.
	cut time.Duration

	scale     scale
	stacks    map[*trace.Stack]*chunk // the newest chunk that has each
	shapes    map[faultShape]*faultShape
	lastShape *faultShape
}

// A chunk is some events that leave the window together. Its slots never change, so a writer may read them meanwhile.
type chunk struct {
	slots          []slot
	opened, latest time.Duration
	bytes          int // without stacks
	stacks         []*trace.Stack
}

// A slot is an event. Faults are many and mostly alike, so those share a shape, and the slot has what differs.
type slot struct {
	event          trace.Event
	time, duration time.Duration
	address        uint64
}

// A faultShape is a fault without its time, duration and address.
type faultShape struct {
	trace.Fault
	buffer *report.Identity // nil on unnamed memory
}

func newWindow() *window {
	return &window{cut: -1, scale: scale{}, stacks: map[*trace.Stack]*chunk{}, shapes: map[faultShape]*faultShape{}}
}

// add takes an event, and the buffer that it concerns, if any.
func (w *window) add(event trace.Event, buffer *report.Identity) {
	s := slot{event: event, time: event.Head().Time}
	c := w.chunkFor(s.time)
	if f, ok := event.(*trace.Fault); ok {
		shape := faultShape{*f, buffer}
		shape.Time, shape.Duration, shape.Address = 0, 0, 0
		s.event, s.duration, s.address = w.share(c, &shape), f.Duration, f.Address
	} else {
		bytes, stack := w.scale.weigh(event)
		w.charge(c, bytes, stack)
	}
	room := cap(c.slots)
	began, lasted := delayOf(event)
	c.slots, c.latest = append(c.slots, s), max(c.latest, s.time, began+lasted)
	w.charge(c, (cap(c.slots)-room)*int(unsafe.Sizeof(s)), nil)
}

func (w *window) chunkFor(t time.Duration) *chunk {
	opened := t
	if len(w.chunks) > 0 {
		last := w.chunks[len(w.chunks)-1]
		if len(last.slots) < chunkEvents && t-last.opened < chunkTime {
			return last
		}
		// A long fault comes with the time at which it began.
		opened = max(t, last.latest)
	}
	c := &chunk{opened: opened, latest: t}
	clear(w.shapes)
	w.chunks, w.lastShape = append(w.chunks, c), nil
	return c
}

func (w *window) share(c *chunk, shape *faultShape) *faultShape {
	if w.lastShape != nil && *w.lastShape == *shape {
		return w.lastShape
	}
	if w.lastShape = w.shapes[*shape]; w.lastShape == nil {
		w.lastShape = new(*shape)
		w.shapes[*shape] = w.lastShape
		w.charge(c, int(unsafe.Sizeof(*shape)), shape.Stack)
	}
	return w.lastShape
}

func (w *window) charge(c *chunk, bytes int, stack *trace.Stack) {
	c.bytes += bytes
	w.bytes += bytes
	if stack == nil {
		return
	}
	if holder := w.stacks[stack]; holder != c {
		if holder == nil {
			w.bytes += stackBytes(stack)
		}
		w.stacks[stack], c.stacks = c, append(c.stacks, stack)
	}
}

// oldest returns the chunk that would leave next, or nil if there is only the one that is being filled.
func (w *window) oldest() *chunk {
	if len(w.chunks) < 2 {
		return nil
	}
	return w.chunks[0]
}

// evict takes the oldest chunk out, and returns its events.
func (w *window) evict() []slot {
	c := w.chunks[0]
	w.chunks = slices.Delete(w.chunks, 0, 1)
	w.cut, w.bytes = max(w.cut, c.latest), w.bytes-c.bytes
	for _, stack := range c.stacks {
		if w.stacks[stack] == c {
			delete(w.stacks, stack)
			w.bytes -= stackBytes(stack)
		}
	}
	return c.slots
}

// events returns what the window has now, for any goroutine to read later. A fault is valid until the next event.
func (w *window) events() iter.Seq[trace.Event] {
	var frozen [][]slot
	for _, c := range w.chunks {
		frozen = append(frozen, c.slots)
	}
	return func(yield func(trace.Event) bool) {
		var fault trace.Fault
		for _, slots := range frozen {
			for i := range slots {
				event := slots[i].event
				if shape, ok := event.(*faultShape); ok {
					fault, event = slots[i].fault(shape), &fault
				}
				if !yield(event) {
					return
				}
			}
		}
	}
}

func (s *slot) fault(shape *faultShape) trace.Fault {
	f := shape.Fault
	f.Time, f.Duration, f.Address = s.time, s.duration, s.address
	return f
}
