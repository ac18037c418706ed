package driver

import (
	"encoding/binary"
	"slices"

	"qtrace/trace"
)

// InferWRID finds the heap arrays in which a provider keeps something for each
// slot of an object's rings. No kernel object points at them, so it looks in
// userStruct, a copy of up to 1024 bytes at the object's user handle, for
// pointers beside counts that equal the kernel's.
//
// The copy may be too early to have the pointers, and may run on into other
// data. When in doubt it returns nothing.
//
// Reports name the arrays by their order, so that is fixed: those of the SQ come first.
func InferWRID(id ID, object Object, userStruct []byte) []Ring {
	find := byID(id).wrid
	if find == nil {
		return nil
	}
	arrays := find(object, userStruct)
	for i, a := range arrays {
		overlaps := func(b Ring) bool {
			return b.Join == None && a.Address < b.Address+b.Bytes && b.Address < a.Address+a.Bytes
		}
		if slices.ContainsFunc(arrays[:i], overlaps) || slices.ContainsFunc(object.Rings, overlaps) {
			return nil
		}
	}
	return arrays
}

// Indirect is a per-slot array that the provider's struct does not point at
// itself. Its address is the word at Pointer in the target's memory.
type Indirect struct{ Pointer, Bytes uint64 }

// InferIndirect finds the array that lies one pointer beyond those of
// [InferWRID], if the provider has one.
func InferIndirect(id ID, object Object, userStruct []byte) (Indirect, bool) {
	find := byID(id).indirect
	if find == nil || len(InferWRID(id, object, userStruct)) == 0 {
		return Indirect{}, false
	}
	array := find(object, userStruct)
	return array, array.Bytes != 0
}

// memory is a copy of the target's. Outside it everything reads as 0.
type memory []byte

func (m memory) word(at int) uint64 {
	if at < 0 || at+8 > len(m) {
		return 0
	}
	return binary.LittleEndian.Uint64(m[at:])
}

func (m memory) uint32(at int) uint32 {
	if at < 0 || at+4 > len(m) {
		return 0
	}
	return binary.LittleEndian.Uint32(m[at:])
}

// isPointer reports whether a word could have come from malloc.
func (m memory) isPointer(at int) bool { return isAddress(m.word(at)) && m.word(at)%8 == 0 }

// isAddress reports whether a number could be a user address.
func isAddress(n uint64) bool { return n >= 1<<16 && n < 1<<56 }

// array returns the array that the word points at.
func (m memory) array(at int, slots uint32, slotBytes uint64) Ring {
	return Ring{Kind: trace.KindWRID, Address: m.word(at), Bytes: uint64(slots) * slotBytes}
}

// scan returns the first offset of a word, from first to last, that matches.
func scan(first, last int, matches func(at int) bool) (int, bool) {
	for at := first; at <= last; at += 8 {
		if matches(at) {
			return at, true
		}
	}
	return 0, false
}

// pointerTo finds the provider's pointer to one of the object's rings, at or
// before the offset last. It ties the bytes after it to this object.
func (m memory) pointerTo(o Object, kind trace.Kind, last int) (int, bool) {
	i := slices.IndexFunc(o.Rings, func(r Ring) bool { return r.Kind == kind })
	if i < 0 {
		return 0, false
	}
	return scan(0, last, func(at int) bool { return m.word(at) == o.Rings[i].Address })
}

// srqArray matches the members that several providers give an SRQ, at an
// offset from first to last: wrid, srqn and the number of slots.
func (m memory) srqArray(first, last int, counts ...uint32) []Ring {
	at, ok := scan(first, last, func(at int) bool {
		return m.isPointer(at) && m.uint32(at+12) != 0 && slices.Contains(counts, m.uint32(at+12))
	})
	if !ok {
		return nil
	}
	return []Ring{m.array(at, m.uint32(at+12), 8)}
}
