package driver

import "qtrace/trace"

// SIW is RDMA_DRIVER_SIW.
const SIW ID = 18

// Soft-iWARP's rings are kernel memory that the provider maps. It has no
// doorbell records or registers, and keeps wr_id in the WQE.
var siw = driver{
	id:     SIW,
	name:   "siw",
	marker: "siw_qp",
	objects: []objectLayout{
		{kind: TypeQP, container: "siw_qp", member: "base_qp", layout: all(mapped(trace.KindSQ, "sq_entry"), mapped(trace.KindRQ, "rq_entry"))},
		{kind: TypeCQ, container: "siw_cq", member: "base_cq", layout: mapped(trace.KindCQ, "cq_entry")},
		{kind: TypeSRQ, container: "siw_srq", member: "base_srq", layout: mapped(trace.KindSRQ, "srq_entry")},
		{kind: TypeMR, container: "siw_mr", member: "base_mr", layout: siwMR},
	},
}

// siwMR has no ib_umem in Linux 6.1 and before, where the driver pins the pages itself.
func siwMR(mr scope) describer {
	if mr.has("mem.umem.base_mem") {
		return whole(trace.KindMR, "mem.umem.base_mem")(mr)
	}
	memory := umem{address: mr.field("mem.va"), length: mr.field("mem.len"), owner: mr.field("mem.umem.owning_mm")}
	mr.watch(memory.address, memory.length)
	return func(v values, o *Object) { memory.add(v, o, trace.KindMR) }
}
