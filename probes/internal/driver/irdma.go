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
		{kind: TypeSRQ, container: "irdma_srq", member: "ibsrq", optional: true, layout: irdmaWithShadow(trace.KindSRQ, "iwpbl")},
		{kind: TypeMR, container: "irdma_mr", member: "ibmr", layout: irdmaMR},
	},
	uar:        always,
	extendedCQ: true,
}

const (
	irdmaPageBytes     = 4096
	irdmaQuantumBytes  = 32
	irdmaShadowBytes   = 64
	irdmaLeastCQEBytes = 32
)

// irdmaQP is one allocation: the SQ, the RQ, and the shadow area, which serves as doorbell record.
func irdmaQP(qp scope) describer {
	buffer := qp.umem("iwpbl.iwmr.region")
	// The SQ counts in quanta, and the RQ in entries.
	send, receive := qp.optional().field("sc_qp.qp_uk.sq_ring.size"), qp.optional().field("sc_qp.qp_uk.rq_size")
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

// irdmaWithShadow is a registration of whole pages of entries, and perhaps a shadow area after them.
func irdmaWithShadow(kind trace.Kind, list string) func(scope) describer {
	return func(s scope) describer {
		buffer := s.umem(list + ".iwmr.region")
		return func(v values, o *Object) {
			shadow := v.of(buffer.length) &^ (irdmaPageBytes - 1)
			buffer.addPart(v, o, kind, 0, shadow)
			buffer.addPart(v, o, trace.KindDoorbell, shadow, shadow+irdmaShadowBytes)
		}
	}
}

// irdmaCQ has its shadow area in a registration of its own if the card can resize a CQ.
func irdmaCQ(cq scope) describer {
	if cq.has("iwpbl_shadow") {
		return all(irdmaWithShadow(trace.KindCQ, "iwpbl"), whole(trace.KindDoorbell, "iwpbl_shadow.iwmr.region"))(cq)
	}
	// Older kernels keep no link to either. The least length passes over the shadow
	// area, and it changes with a resize, for which the provider makes a new registration.
	entries := cq.field("sc_cq.cq_uk.cq_size")
	return func(v values, o *Object) {
		o.Rings = append(o.Rings, Ring{Kind: trace.KindCQ, Backing: Pinned, Join: ByLastMR, Key: v.of(entries) * irdmaLeastCQEBytes})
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
