package driver

import (
	"strings"

	"qtrace/trace"
)

// umem is the fields of a struct ib_umem, which describes registered memory.
type umem struct{ pointer, address, length, owner, odp, dmabuf, peer field }

// umem lays out the ib_umem at the first of the alternatives that this kernel has.
func (s scope) umem(alternatives ...string) umem {
	members := func(member string) []string {
		names := make([]string, len(alternatives))
		for i, name := range alternatives {
			names[i] = name + "." + member
		}
		return names
	}
	var pointers []string
	for _, name := range alternatives {
		pointers = append(pointers, strings.TrimSuffix(name, ".(ib_umem)"))
	}
	u := umem{
		pointer: s.field(pointers...),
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
	// The umem of an implicit on-demand registration has no range.
	implicit := kind == trace.KindMR && u.backing(v) == OnDemand && address|start|end == 0
	if start >= end && !implicit || address+end < address {
		return
	}
	if o.Owner == 0 {
		o.Owner = v.of(u.owner)
	}
	if v.of(u.odp)|v.of(u.dmabuf) == 0 {
		o.addPin(Pin{v.of(u.pointer), address, v.of(u.length)})
	}
	o.Rings = append(o.Rings, Ring{Kind: kind, Address: address + start, Bytes: end - start, Backing: u.backing(v), Umem: v.of(u.pointer)})
}

func (u umem) backing(v values) Backing {
	switch {
	case v.of(u.dmabuf)|v.of(u.peer) != 0:
		return DeviceMemory
	case v.of(u.odp) != 0:
		return OnDemand
	}
	return Pinned
}

// whole is the layout of an object that is one umem and no more.
func whole(kind trace.Kind, alternatives ...string) func(scope) describer {
	return func(s scope) describer {
		memory := s.umem(alternatives...)
		return func(v values, o *Object) { memory.add(v, o, kind) }
	}
}
