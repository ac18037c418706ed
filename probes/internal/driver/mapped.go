package driver

import "qtrace/trace"

// mapped is the layout of a ring in the kernel's or the device's memory, which
// the provider maps at the offset of an rdma_user_mmap_entry.
func mapped(kind trace.Kind, entry string) func(scope) describer {
	return func(s scope) describer {
		first, pages := s.field(entry+".start_pgoff"), s.field(entry+".npages")
		return func(v values, o *Object) { o.addMapped(kind, v.of(first)*pageBytes, v.of(pages)*pageBytes) }
	}
}

func (o *Object) addMapped(kind trace.Kind, offset, bytes uint64) {
	if bytes != 0 {
		o.Rings = append(o.Rings, Ring{Kind: kind, Bytes: bytes, Backing: Mapped, Join: ByOffset, Key: offset})
	}
}
