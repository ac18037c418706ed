package driver

import "qtrace/trace"

// umem is the fields of a struct ib_umem, which describes registered memory.
type umem struct{ address, length, owner, odp, dmabuf, peer field }

// umem lays out the ib_umem at the first of the alternatives that this kernel has.
func (s scope) umem(alternatives ...string) umem {
	members := func(member string) []string {
		names := make([]string, len(alternatives))
		for i, name := range alternatives {
			names[i] = name + "." + member
		}
		return names
	}
	u := umem{
		address: s.field(members("address")...),
		length:  s.field(members("length")...),
		owner:   s.field(members("owning_mm")...),
		odp:     s.optional().field(members("is_odp")...),
		dmabuf:  s.optional().field(members("is_dmabuf")...),
		// Kernels with GPU peer memory add this one.
		peer: s.optional().field(members("is_peer")...),
	}
	s.watch(u.address, u.length)
	return u
}

// add makes the whole of the memory a ring, if there is any.
func (u umem) add(v values, o *Object, kind trace.Kind) {
	u.addPart(v, o, kind, 0, v.of(u.length))
}

// addPart makes a ring of the bytes from start to end, as far as the memory has them.
func (u umem) addPart(v values, o *Object, kind trace.Kind, start, end uint64) {
	address, end := v.of(u.address), min(end, v.of(u.length))
	if start >= end || address+end < address {
		return
	}
	backing := Pinned
	switch {
	case v.of(u.dmabuf)|v.of(u.peer) != 0:
		backing = DeviceMemory
	case v.of(u.odp) != 0:
		backing = OnDemand
	}
	if o.Owner == 0 {
		o.Owner = v.of(u.owner)
	}
	o.Rings = append(o.Rings, Ring{Kind: kind, Address: address + start, Bytes: end - start, Backing: backing})
}

// whole is the layout of an object that is one umem and no more.
func whole(kind trace.Kind, alternatives ...string) func(scope) describer {
	return func(s scope) describer {
		memory := s.umem(alternatives...)
		return func(v values, o *Object) { memory.add(v, o, kind) }
	}
}

// record is a doorbell record, in a pinned page that many objects share.
type record struct {
	page field
	// within is any address of the record, the device's or the kernel's. Its
	// low bits are the same in all.
	within field
	bytes  uint64
}

// record lays out a doorbell record from its page's user address and the alternatives for within.
func (s scope) record(bytes uint64, page string, within ...string) record {
	r := record{s.field(page), s.optional().field(within...), bytes}
	s.watch(r.page, field{})
	return r
}

// db lays out the doorbell struct that several drivers have copied from each other.
func (s scope) db(name string, bytes uint64) record {
	return s.record(bytes, name+".u.user_page.user_virt", name+".virt_addr", name+".dma")
}

// add makes a ring of the record, or of its page if its place there is unknown.
func (r record) add(v values, o *Object) {
	page := v.of(r.page) &^ (pageBytes - 1)
	if r.within.present {
		o.addDoorbell(page, v.of(r.within)&(pageBytes-1), r.bytes)
	} else {
		o.addDoorbell(page, 0, pageBytes)
	}
}

func (o *Object) addDoorbell(page, offset, bytes uint64) {
	ring := Ring{Kind: trace.KindDoorbell, Address: page + offset, Bytes: bytes, Backing: Pinned}
	// An object's records are added one after the other, and may come to the same page.
	if isAddress(page) && (len(o.Rings) == 0 || o.Rings[len(o.Rings)-1] != ring) {
		o.Rings = append(o.Rings, ring)
	}
}
