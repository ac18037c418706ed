package driver

import "qtrace/trace"

// MTHCA is RDMA_DRIVER_MTHCA.
const MTHCA ID = 5

// The provider registers each ring as an ordinary MR, and the queue keeps only its lkey.
var mthca = driver{
	id:     MTHCA,
	name:   "mthca",
	marker: "mthca_qp",
	objects: []objectLayout{
		{kind: TypeQP, container: "mthca_qp", member: "ibqp", layout: mthcaQP},
		{kind: TypeCQ, container: "mthca_cq", member: "ibcq", layout: mthcaCQ},
		{kind: TypeSRQ, container: "mthca_srq", member: "ibsrq", layout: mthcaSRQ},
		{kind: TypeMR, container: "mthca_mr", member: "ibmr", layout: whole(trace.KindMR, "umem")},
	},
	uar:  always,
	wrid: mthcaArrays,
}

// mthcaQP is the RQ, and then the SQ at the next multiple of its stride.
func mthcaQP(qp scope) describer {
	key := qp.field("mr.ibmr.lkey")
	send, sendShift := qp.field("sq.max"), qp.field("sq.wqe_shift")
	receive, receiveShift := qp.field("rq.max"), qp.field("rq.wqe_shift")
	sdb, rdb := mthcaRecord(qp, "sq.db_index"), mthcaRecord(qp, "rq.db_index")
	return func(v values, o *Object) {
		rqBytes, sqBytes := v.of(receive)<<v.of(receiveShift), v.of(send)<<v.of(sendShift)
		if rqBytes != 0 {
			o.addKeyed(trace.KindRQ, v.of(key), 0, rqBytes)
		}
		if sqBytes != 0 {
			o.addKeyed(trace.KindSQ, v.of(key), roundUp(rqBytes, 1<<v.of(sendShift)), sqBytes)
		}
		sdb(v, o)
		rdb(v, o)
		o.Slots = Slots{uint32(v.of(send)), uint32(v.of(receive))}
	}
}

func mthcaCQ(cq scope) describer {
	key := cq.field("buf.mr.ibmr.lkey")
	consumer, arm := mthcaRecord(cq, "set_ci_db_index"), mthcaRecord(cq, "arm_db_index")
	return func(v values, o *Object) {
		o.addKeyed(trace.KindCQ, v.of(key), 0, 0)
		consumer(v, o)
		arm(v, o)
	}
}

func mthcaSRQ(srq scope) describer {
	key, slots, db := srq.field("mr.ibmr.lkey"), srq.field("max"), mthcaRecord(srq, "db_index")
	return func(v values, o *Object) {
		o.addKeyed(trace.KindSRQ, v.of(key), 0, 0)
		db(v, o)
		o.Slots.Receive = uint32(v.of(slots))
	}
}

func (o *Object) addKeyed(kind trace.Kind, key, offset, bytes uint64) {
	o.Rings = append(o.Rings, Ring{Kind: kind, Address: offset, Bytes: bytes, Backing: Pinned, Join: ByKey, Key: key})
}

// mthcaRecord finds a record through the context's table of pages, which only
// cards without memory of their own have.
func mthcaRecord(s scope, name string) describer {
	const recordBytes, perPageShift = 8, 9
	index := s.optional().field(name)
	page := s.optional().uobject().element("context.(mthca_ucontext:ibucontext).db_tab.page[].uvirt", index, perPageShift)
	s.watch(page, field{})
	return func(v values, o *Object) {
		o.addDoorbell(v.of(page), v.of(index)%(1<<perPageShift)*recordBytes, recordBytes, 0)
	}
}

// mthcaArrays reads structs that come from malloc, so that their padding may
// hold anything. It therefore goes by exact distances from struct mthca_buf.
func mthcaArrays(o Object, m memory) []Ring {
	const (
		bufAlignment                    = 4096
		srqWRIDAt                       = 40
		qpWRIDAt, sendMaxAt, queueBytes = 16, 44, 56
	)
	// It directly follows the ibv_srq or ibv_qp.
	buf := qpBytes
	if o.Object == trace.ObjectSRQ {
		buf = srqBytes
	}
	if !m.isPointer(buf) || m.word(buf+8) == 0 || (m.word(buf)|m.word(buf+8))%bufAlignment != 0 {
		return nil
	}
	switch slots := o.Slots.Send + o.Slots.Receive; {
	case o.Object == trace.ObjectSRQ:
		return m.srqArray(buf+srqWRIDAt, buf+srqWRIDAt, slots)
	case o.Object == trace.ObjectQP && slots != 0 && m.isPointer(buf+qpWRIDAt) &&
		m.uint32(buf+sendMaxAt) == o.Slots.Send && m.uint32(buf+sendMaxAt+queueBytes) == o.Slots.Receive:
		return []Ring{m.array(buf+qpWRIDAt, slots, 8)}
	}
	return nil
}
