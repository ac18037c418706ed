package driver

import "qtrace/trace"

// RXE is RDMA_DRIVER_RXE.
const RXE ID = 14

// Soft-RoCE's rings are kernel memory that the provider maps. It has no
// doorbell records or registers, and keeps wr_id in the WQE.
var rxe = driver{
	id:     RXE,
	name:   "rxe",
	marker: "rxe_qp",
	objects: []objectLayout{
		{kind: TypeQP, container: "rxe_qp", member: "ibqp", layout: all(rxeQueue(trace.KindSQ, "sq.queue"), rxeQueue(trace.KindRQ, "rq.queue"))},
		{kind: TypeCQ, container: "rxe_cq", member: "ibcq", layout: rxeQueue(trace.KindCQ, "queue")},
		{kind: TypeSRQ, container: "rxe_srq", member: "ibsrq", layout: rxeQueue(trace.KindSRQ, "rq.queue")},
		{kind: TypeMR, container: "rxe_mr", member: "ibmr", optional: true, layout: whole(trace.KindMR, "umem")},
		{kind: TypeMR, container: "rxe_mem", member: "ibmr", optional: true, layout: whole(trace.KindMR, "umem")}, // Linux 5.10
	},
	extendedQP: true,
	extendedCQ: true,
}

func rxeQueue(kind trace.Kind, queue string) func(scope) describer {
	return func(s scope) describer {
		offset, size := s.field(queue+".ip.info.offset"), s.field(queue+".ip.info.size")
		return func(v values, o *Object) { o.addMapped(kind, v.of(offset), v.of(size)) }
	}
}
