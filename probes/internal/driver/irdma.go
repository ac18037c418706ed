package driver

import "qtrace/trace"

// IRDMA is RDMA_DRIVER_IRDMA.
const IRDMA ID = 9

// The provider registers each queue's memory as an MR of a special type.
var irdma = driver{
	id:     IRDMA,
	name:   "irdma",
	marker: "irdma_qp",
	objects: []objectLayout{
		{kind: TypeQP, container: "irdma_qp", member: "ibqp", layout: irdmaQP},
		{kind: TypeCQ, container: "irdma_cq", member: "ibcq", layout: irdmaCQ},
		{kind: TypeMR, container: "irdma_mr", member: "ibmr", layout: irdmaMR},
	},
	uar:        always,
	extendedCQ: true,
}

const (
	irdmaPageBytes    = 4096
	irdmaQuantumBytes = 32
	irdmaShadowBytes  = 64
)

// irdmaQP is one allocation: the SQ, the RQ, and the shadow area, which serves as doorbell record.
func irdmaQP(qp scope) describer {
	buffer := qp.umem("iwpbl.iwmr.region")
	send, receive := qp.optional().field("sc_qp.qp_uk.sq_size"), qp.optional().field("sc_qp.qp_uk.rq_size")
	quanta := qp.optional().field("sc_qp.qp_uk.rq_wqe_size_multiplier")
	return func(v values, o *Object) {
		rq := roundUp(v.of(send)*irdmaQuantumBytes, irdmaPageBytes)
		shadow := rq + roundUp(v.of(receive)*v.of(quanta)*irdmaQuantumBytes, irdmaPageBytes)
		// Kernel and provider each work out the sizes. Split the memory only if they agree.
		if shadow+irdmaShadowBytes != v.of(buffer.length) {
			buffer.add(v, o, trace.KindQueue)
			return
		}
		buffer.addPart(v, o, trace.KindSQ, 0, rq)
		buffer.addPart(v, o, trace.KindRQ, rq, shadow)
		buffer.addPart(v, o, trace.KindDoorbell, shadow, shadow+irdmaShadowBytes)
	}
}

// irdmaCQ has no link to its MR. A shadow area of 64 bytes may be registered
// between that and the CQ, and the least length passes over it.
func irdmaCQ(scope) describer {
	return func(_ values, o *Object) {
		o.Rings = append(o.Rings, Ring{Kind: trace.KindCQ, Backing: Pinned, Join: ByLastMR, Key: irdmaPageBytes})
	}
}

func irdmaMR(mr scope) describer {
	const plainMemory = 0 // IRDMA_MEMREG_TYPE_MEM
	memory, use := mr.umem("region"), mr.field("type")
	return func(v values, o *Object) {
		kind := trace.KindMR
		if v.of(use) != plainMemory {
			kind, o.QueueOnly = trace.KindQueue, true
		}
		memory.add(v, o, kind)
	}
}
