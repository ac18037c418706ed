package driver

import "qtrace/trace"

// BnxtRE is RDMA_DRIVER_BNXT_RE.
const BnxtRE ID = 6

var bnxtRE = driver{
	id:     BnxtRE,
	name:   "bnxt_re",
	marker: "bnxt_re_qp",
	objects: []objectLayout{
		{kind: TypeQP, container: "bnxt_re_qp", member: "ib_qp", layout: all(whole(trace.KindSQ, "sumem"), whole(trace.KindRQ, "rumem"))},
		{kind: TypeCQ, container: "bnxt_re_cq", member: "ib_cq", layout: bnxtCQ},
		{kind: TypeSRQ, container: "bnxt_re_srq", member: "ib_srq", layout: whole(trace.KindSRQ, "umem")},
		{kind: TypeMR, container: "bnxt_re_mr", member: "ib_mr", layout: whole(trace.KindMR, "ib_umem")},
	},
	// The first page is kernel memory that the context shares. So are the toggle
	// and pacing pages, which can only be mapped read-only.
	uar:        func(pageOffset uint64) bool { return pageOffset != 0 },
	extendedQP: true,
}

// bnxtCQ has its new ring in resize_umem when a resize returns. A later poll command moves that to umem.
func bnxtCQ(cq scope) describer {
	ring, resized := cq.umem("umem"), cq.optional().umem("resize_umem")
	return func(v values, o *Object) {
		if v.of(resized.pointer) != 0 {
			resized.add(v, o, trace.KindCQ)
		} else {
			ring.add(v, o, trace.KindCQ)
		}
	}
}
