package alloc

import (
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The announcement protocol, which docs/announce.md specifies.
const (
	registryName = "qtrace-registry"
	headerMagic  = "qtrace01"
	markerMagic  = 0x7174726163653031
	nameBytes    = 32
	slotBytes    = 64
	flagDontFork = 1 << 0
)

type state uint8

const (
	free state = iota
	filling
	ready
)

// slot mirrors struct qtrace_slot in include/qtrace.h.
type slot struct {
	address, bytes uint64
	sequence       atomic.Uint32 // odd while the slot is being written
	number         uint32
	state          state
	kind           Kind
	object         Object
	flags          uint8
	_              uint32
	name           [nameBytes]byte
}

// header mirrors struct qtrace_header, which takes the place of slot 0.
type header struct {
	magic [8]byte
	slots uint32
	used  atomic.Uint32
}

// Each segment is twice the size of the last, within these bounds.
const (
	minSegmentSlots = 1 << 10
	maxSegmentSlots = 1 << 20
)

var registry slotRegistry

// slotRegistry hands out runs of adjacent slots, so that one marker call
// announces all the parts of a buffer.
type slotRegistry struct {
	mu       sync.Mutex
	segment  []slot                 // the newest
	segments [][]slot               // all of them
	spare    [maxParts + 1][][]slot // freed runs, by length
}

func headerOf(segment []slot) *header { return (*header)(unsafe.Pointer(&segment[0])) }

func (r *slotRegistry) reserve(n int) ([]slot, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := len(r.spare[n]) - 1; last >= 0 {
		slots := r.spare[n][last]
		r.spare[n] = r.spare[n][:last]
		return slots, nil
	}
	if r.segment == nil || int(headerOf(r.segment).used.Load())+n > len(r.segment) {
		segment, err := newSegment(min(max(2*len(r.segment), minSegmentSlots), maxSegmentSlots))
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrAnnounce, err)
		}
		r.segment, r.segments = segment, append(r.segments, segment)
	}
	end := int(headerOf(r.segment).used.Add(uint32(n)))
	return r.segment[end-n : end], nil
}

// recycle takes back a run whose slots are all free.
func (r *slotRegistry) recycle(slots []slot) {
	if slots == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spare[len(slots)] = append(r.spare[len(slots)], slots)
}

// announce describes b's parts in its slots, if it has any, and tells the tracer.
func (b *Buffer) announce(parts []Spec, to state) {
	if b.slots == nil {
		return
	}
	var flags uint8
	if !b.held.empty() {
		flags = flagDontFork
	}
	for i := range b.slots {
		s, spec := &b.slots[i], &parts[i]
		s.sequence.Add(1)
		s.address = uint64(address(b.mem)) + uint64(b.plan.parts[i].offset)
		s.bytes, s.number = uint64(spec.Size), spec.Number
		s.state, s.kind, s.object, s.flags = to, spec.Kind, spec.object(), flags
		s.name = [nameBytes]byte{}
		copy(s.name[:], spec.Name)
		s.sequence.Add(1)
	}
	mark(b.slots)
}

func stateOf(slots []slot) state {
	if slots == nil {
		return free
	}
	return slots[0].state
}

func setState(slots []slot, to state) {
	for i := range slots {
		s := &slots[i]
		s.sequence.Add(1)
		s.state = to
		s.sequence.Add(1)
	}
}

// mark makes the call during which a tracer copies the slots. An msync of no
// bytes does nothing, so there is no result to check.
func mark(slots []slot) {
	first := uintptr(unsafe.Pointer(&slots[0]))
	_, _ = memoryCall(unix.SYS_MSYNC, first&^uintptr(pageSize-1), 0, unix.MS_ASYNC, markerMagic, first, uintptr(len(slots)))
}
