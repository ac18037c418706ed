package driver

import (
	"fmt"

	"qtrace/trace"
)

// record is a doorbell record, in a pinned page that many objects share.
type record struct {
	page umem
	// within is any address of the record, the device's or the kernel's. Its
	// low bits are the same in all.
	within field
	bytes  uint64
}

// record lays out a doorbell record from its page's umem and the alternatives for within.
// If the page does not resolve, the object keeps its rings and the driver gets a [Problem].
func (s scope) record(bytes uint64, page string, within ...string) record {
	if _, err := s.resolve("ib_uobject", s.prefix+page+".address"); err != nil {
		if s.mayBeAbsent {
			s.table.absent = append(s.table.absent, page)
		} else {
			s.partial = fmt.Errorf("its doorbell records are not named: %w", err)
		}
		return record{}
	}
	s = s.optional()
	r := record{
		page:   umem{pointer: s.field(page), address: s.field(page + ".address"), dmabuf: s.field(page + ".is_dmabuf"), peer: s.field(page + ".is_peer")},
		within: s.field(within...),
		bytes:  bytes,
	}
	s.watch(r.page.address, field{})
	return r
}

// db lays out the doorbell struct that several drivers have copied from each other.
func (s scope) db(name string, bytes uint64) record {
	return s.record(bytes, name+".u.user_page.umem", name+".virt_addr", name+".dma")
}

// add makes a ring of the record, or of its page if its place there is unknown.
// A record in a device's memory is at no address of the process.
func (r record) add(v values, o *Object) {
	page, umem := v.of(r.page.address)&^(pageBytes-1), v.of(r.page.pointer)
	switch {
	case r.page.backing(v) != Pinned:
	case r.within.present:
		o.addDoorbell(page, v.of(r.within)&(pageBytes-1), r.bytes, umem)
	default:
		o.addDoorbell(page, 0, pageBytes, umem)
	}
}

func (o *Object) addDoorbell(page, offset, bytes, umem uint64) {
	ring := Ring{Kind: trace.KindDoorbell, Address: page + offset, Bytes: bytes, Backing: Pinned, Umem: umem}
	// An object's records are added one after the other, and may come to the same page.
	if isAddress(page) && (len(o.Rings) == 0 || o.Rings[len(o.Rings)-1] != ring) {
		o.Rings = append(o.Rings, ring)
	}
	if isAddress(page) && umem != 0 {
		o.addPin(Pin{umem, page, pageBytes})
	}
}
