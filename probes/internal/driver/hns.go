package driver

import (
	"math/bits"

	"qtrace/trace"
)

// HNS is RDMA_DRIVER_HNS.
const HNS ID = 12

// TypeDCAChunk is a chunk of the pool for dynamic context attachment.
const TypeDCAChunk = FirstDriverType

var hns = driver{
	id:          HNS,
	name:        "hns",
	library:     "libhns.so",
	directVerbs: "hnsdv_",
	marker:      "hns_roce_qp",
	objects: []objectLayout{
		{kind: TypeQP, container: "hns_roce_qp", member: "ibqp", layout: hnsQP},
		{kind: TypeCQ, container: "hns_roce_cq", member: "ib_cq", layout: hnsCQ},
		{kind: TypeSRQ, container: "hns_roce_srq", member: "ibsrq", layout: hnsSRQ},
		{kind: TypeMR, container: "hns_roce_mr", member: "ibmr", layout: whole(trace.KindMR, "pbl_mtr.umem")},
		// Dynamic context attachment is openEuler's. Its QPs have no umem, and borrow from these chunks.
		{kind: TypeDCAChunk, object: trace.ObjectContext, container: "dca_mem", optional: true, layout: whole(trace.KindDCAPool, "pages.(ib_umem)")},
	},
	uar:        always,
	wrid:       hnsArrays,
	indirect:   hnsInlineLists,
	extendedQP: true,
	extendedCQ: true,
}

const hnsRecordBytes = 4

// hnsQP is one mapping: the SQ, the extended SGEs, the RQ.
func hnsQP(qp scope) describer {
	buffer := qp.umem("mtr.umem")
	sq, sge, rq, end := qp.field("sq.offset"), qp.field("sge.offset"), qp.field("rq.offset"), qp.field("buff_size")
	send, receive := qp.field("sq.wqe_cnt"), qp.field("rq.wqe_cnt")
	sdb, rdb := qp.db("sdb", hnsRecordBytes), qp.db("rdb", hnsRecordBytes)
	return func(v values, o *Object) {
		buffer.addPart(v, o, trace.KindSQ, v.of(sq), v.of(sge))
		buffer.addPart(v, o, trace.KindSGE, v.of(sge), v.of(rq))
		buffer.addPart(v, o, trace.KindRQ, v.of(rq), v.of(end))
		sdb.add(v, o)
		rdb.add(v, o)
		o.Slots = Slots{uint32(v.of(send)), uint32(v.of(receive))}
	}
}

func hnsCQ(cq scope) describer {
	buffer, db := cq.umem("mtr.umem"), cq.db("db", hnsRecordBytes)
	return func(v values, o *Object) {
		buffer.add(v, o, trace.KindCQ)
		db.add(v, o)
	}
}

func hnsSRQ(srq scope) describer {
	buffer, index, slots := srq.umem("buf_mtr.umem"), srq.umem("idx_que.mtr.umem"), srq.field("wqe_cnt")
	db := srq.optional().db("rdb", hnsRecordBytes) // not in Linux 6.1
	return func(v values, o *Object) {
		buffer.add(v, o, trace.KindSRQ)
		index.add(v, o, trace.KindIndex)
		db.add(v, o)
		o.Slots.Receive = uint32(v.of(slots))
	}
}

func hnsArrays(o Object, m memory) []Ring {
	if o.Object == trace.ObjectQP {
		arrays, _ := hnsQPArrays(o, m)
		return arrays
	}
	// In struct hns_roce_srq only a lock lies between wqe_buf and wrid.
	if at, ok := m.pointerTo(o, trace.KindSRQ, 320); ok {
		return m.srqArray(at+16, at+40, o.Slots.Receive)
	}
	return nil
}

// hnsInlineLists finds the scatter lists for inline receives, which rdma-core 44 fills at every post_recv.
func hnsInlineLists(o Object, m memory) Indirect {
	_, lists := hnsQPArrays(o, m)
	return lists
}

// hnsQPArrays reads a struct hns_roce_qp: buf, the two hns_roce_wq side by
// side, the doorbell records, some 32 bytes of numbers, and rq_rinl_buf.
func hnsQPArrays(o Object, m memory) (arrays []Ring, lists Indirect) {
	const minQueueBytes, maxQueueBytes, entryBytes = 56, 80, 16
	buf, ok := m.pointerTo(o, trace.KindSQ, 512)
	if !ok {
		return nil, lists
	}
	sq, ok := scan(buf+16, buf+96, func(at int) bool { return hnsQueueCount(m, at, o.Slots.Send) != 0 })
	if !ok {
		return nil, lists
	}
	arrays = append(arrays, m.array(sq, o.Slots.Send, 8))

	slots := o.Slots.Receive
	rq, ok := scan(sq+minQueueBytes, sq+maxQueueBytes, func(at int) bool { return hnsQueueCount(m, at, slots) != 0 })
	if !ok {
		return arrays, lists
	}
	arrays = append(arrays, m.array(rq, slots, 8))

	end := rq + (rq - sq)
	inline, ok := scan(end+40, end+64, func(at int) bool { return m.isPointer(at) && m.word(at+8) == uint64(slots) })
	if !ok {
		return arrays, lists
	}
	// Once the QP is made, max_gs may have lost a reserved entry; the lists keep the power of two.
	if entries := m.uint32(hnsQueueCount(m, rq, slots) + 16); entries > 0 && entries <= 1024 {
		lists = Indirect{m.word(inline), uint64(slots) << bits.Len32(entries-1) * entryBytes}
	}
	return append(arrays, m.array(inline, slots, entryBytes)), lists
}

// hnsQueueCount matches a struct hns_roce_wq and returns the offset of its
// wqe_cnt, or 0. It has wrid, a lock of one or two ints, wqe_cnt, max_post,
// and six or seven ints later the logarithm of wqe_cnt.
func hnsQueueCount(m memory, at int, slots uint32) int {
	if slots == 0 || !m.isPointer(at) {
		return 0
	}
	shift := uint32(bits.Len32(slots - 1))
	for _, count := range []int{at + 12, at + 16} {
		if m.uint32(count) == slots && m.uint32(count+4) <= slots && (m.uint32(count+28) == shift || m.uint32(count+32) == shift) {
			return count
		}
	}
	return 0
}
