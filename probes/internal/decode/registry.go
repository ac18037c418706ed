package decode

import (
	"maps"
	"math/bits"

	"github.com/google/btree"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// slot is what was last seen in one slot of a program's registry. It never changes, so forks share it.
type slot struct {
	address  uint64
	sequence uint32
	found    bool          // read from memory, so that older markers may still be on their way
	event    *trace.Buffer // as it was announced; nil unless the slot is ready
	at       trace.Range   // where that memory is now; empty once it has been unmapped
}

// A place is a range at which a slot's buffer was announced, or is now. Places are in
// order of size class first, since only then can those that overlap be found by their start.
type place struct {
	class       int
	start, slot uint64
}

func (a place) before(b place) bool {
	if a.class != b.class {
		return a.class < b.class
	}
	return a.start < b.start || a.start == b.start && a.slot < b.slot
}

func (s *slot) places() []place {
	if s == nil || s.event == nil {
		return nil
	}
	places := []place{{bits.Len64(s.event.Bytes() - 1), s.event.Start, s.address}}
	if s.hasMoved() {
		places = append(places, place{places[0].class, s.at.Start, s.address})
	}
	return places
}

func (s *slot) hasMoved() bool { return !s.at.Empty() && s.at.Start != s.event.Start }

// registry is the announcements of one address space.
type registry struct {
	slots  *btree.BTreeG[*slot]
	places *btree.BTreeG[place]
	// named has the buffers by the address of their slot. One that a fork brought gets its event only when it is used.
	named     map[uint64]*buffer
	filling   map[uint64]trace.Range // by the address of their slot, those that are not yet ready
	inherited bool
}

func newRegistry() *registry {
	return &registry{
		slots:  btree.NewG(16, func(a, b *slot) bool { return a.address < b.address }),
		places: btree.NewG(16, place.before), named: map[uint64]*buffer{}, filling: map[uint64]trace.Range{},
	}
}

// fork returns a copy in which nothing is named. Its time does not grow with the ready slots.
func (g *registry) fork() *registry {
	return &registry{g.slots.Clone(), g.places.Clone(), map[uint64]*buffer{}, maps.Clone(g.filling), g.slots.Len() > 0}
}

func (g *registry) noteFilling(address uint64, now *kernel.Slot) {
	if now.State == slotFree || now.State == slotReady {
		delete(g.filling, address)
	} else {
		g.filling[address] = span(now.Address, now.Bytes)
	}
}

func (g *registry) get(address uint64) *slot {
	s, _ := g.slots.Get(&slot{address: address})
	return s
}

func (g *registry) set(s slot) {
	g.remove(s.address)
	g.slots.ReplaceOrInsert(&s)
	for _, at := range s.places() {
		g.places.ReplaceOrInsert(at)
	}
}

func (g *registry) remove(address uint64) {
	old, _ := g.slots.Delete(&slot{address: address})
	for _, at := range old.places() {
		g.places.Delete(at)
	}
}

// overlapping returns the ready slots whose buffer was announced in r, or is there now.
func (g *registry) overlapping(r trace.Range) (slots []*slot) {
	overlaps := func(other trace.Range) bool { return !other.Intersect(r).Empty() }
	for class, more := -1, !r.Empty(); more; {
		more = false
		g.places.AscendGreaterOrEqual(place{class: class + 1}, func(next place) bool {
			class, more = next.class, true
			return false
		})
		if !more {
			break
		}
		reach := uint64(1)<<class - 1
		g.places.AscendRange(place{class, r.Start - min(r.Start, reach), 0}, place{class, r.End, 0}, func(at place) bool {
			s := g.get(at.slot)
			if announced := overlaps(s.event.Range); at.start == s.event.Start && announced || at.start != s.event.Start && !announced && overlaps(s.at) {
				slots = append(slots, s)
			}
			return true
		})
	}
	return slots
}
