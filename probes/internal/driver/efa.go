package driver

import "qtrace/trace"

// EFA is RDMA_DRIVER_EFA.
const EFA ID = 17

// The SQ is the device's memory and the RQ the kernel's. Every other mapping is a page of doorbells. There is no SRQ.
var efa = driver{
	id:          EFA,
	name:        "efa",
	library:     "libefa.so",
	directVerbs: "efadv_",
	marker:      "efa_qp",
	objects: []objectLayout{
		{kind: TypeQP, container: "efa_qp", member: "ibqp", layout: all(mapped(trace.KindSQ, "llq_desc_mmap_entry"), mapped(trace.KindRQ, "rq_mmap_entry"))},
		{kind: TypeCQ, container: "efa_cq", member: "ibcq", layout: all(mapped(trace.KindCQ, "mmap_entry"), efaOwnCQ)},
		{kind: TypeMR, container: "efa_mr", member: "ibmr", layout: whole(trace.KindMR, "umem")},
	},
	uar:        always,
	extendedQP: true,
	extendedCQ: true,
}

// efaOwnCQ is for kernels that let a program bring a CQ's memory. Such a CQ has no mapping.
func efaOwnCQ(cq scope) describer { return whole(trace.KindCQ, "umem")(cq.optional()) }
