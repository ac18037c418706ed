package driver

import "qtrace/trace"

// ERDMA is RDMA_DRIVER_ERDMA.
const ERDMA ID = 19

// The second of each pair of names is that of Linux 6.1. There is no SRQ.
var erdma = driver{
	id:     ERDMA,
	name:   "erdma",
	marker: "erdma_qp",
	objects: []objectLayout{
		{kind: TypeQP, container: "erdma_qp", member: "ibqp", layout: erdmaQP},
		{kind: TypeCQ, container: "erdma_cq", member: "ibcq", layout: erdmaCQ},
		{kind: TypeMR, container: "erdma_mr", member: "ibmr", layout: whole(trace.KindMR, "mem.umem")},
	},
	uar:  always,
	wrid: erdmaArrays,
}

const erdmaRecordBytes = 8

func erdmaQP(qp scope) describer {
	sq := qp.umem("user_qp.sq_mem.umem", "user_qp.sq_mtt.umem")
	rq := qp.umem("user_qp.rq_mem.umem", "user_qp.rq_mtt.umem")
	sdb := qp.record(erdmaRecordBytes, "user_qp.user_dbr_page.umem", "user_qp.sq_dbrec_dma", "user_qp.sq_db_info_dma_addr")
	rdb := qp.record(erdmaRecordBytes, "user_qp.user_dbr_page.umem", "user_qp.rq_dbrec_dma", "user_qp.rq_db_info_dma_addr")
	send, receive := qp.field("attrs.sq_size"), qp.field("attrs.rq_size")
	return func(v values, o *Object) {
		sq.add(v, o, trace.KindSQ)
		rq.add(v, o, trace.KindRQ)
		sdb.add(v, o)
		rdb.add(v, o)
		o.Slots = Slots{uint32(v.of(send)), uint32(v.of(receive))}
	}
}

func erdmaCQ(cq scope) describer {
	buffer := cq.umem("user_cq.qbuf_mem.umem", "user_cq.qbuf_mtt.umem")
	db := cq.record(erdmaRecordBytes, "user_cq.user_dbr_page.umem", "user_cq.dbrec_dma", "user_cq.db_info_dma_addr")
	return func(v values, o *Object) {
		buffer.add(v, o, trace.KindCQ)
		db.add(v, o)
	}
}

// erdmaArrays reads the two struct erdma_queue of a QP, which start with their
// ring's address. The provider fills them in only after the kernel has
// committed the QP, so the search must not leave the struct: what follows may
// be the remains of an earlier QP with the same ring.
func erdmaArrays(o Object, m memory) (arrays []Ring) {
	const depthAt, sizeAt, tableAt, entryBytes, lastQueue = 18, 20, 32, 32, 80
	for _, queue := range []struct {
		kind  trace.Kind
		slots uint32
	}{{trace.KindSQ, o.Slots.Send}, {trace.KindRQ, o.Slots.Receive}} {
		at, ok := m.pointerTo(o, queue.kind, qpBytes+lastQueue)
		if ok && queue.slots != 0 && m.uint32(at+depthAt)&0xffff == queue.slots &&
			m.uint32(at+sizeAt) == queue.slots*entryBytes && m.isPointer(at+tableAt) {
			arrays = append(arrays, m.array(at+tableAt, queue.slots, 8))
		}
	}
	return arrays
}
