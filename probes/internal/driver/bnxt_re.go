package driver

import "qtrace/trace"

// BnxtRE is RDMA_DRIVER_BNXT_RE.
const BnxtRE ID = 6

var bnxtRE = driver{
	id:     BnxtRE,
	name:   "bnxt_re",
	marker: "bnxt_re_qp",
	objects: []objectLayout{
		{kind: TypeQP, container: "bnxt_re_qp", member: "ib_qp", layout: bnxtQP},
		{kind: TypeCQ, container: "bnxt_re_cq", member: "ib_cq", layout: whole(trace.KindCQ, "umem")},
		{kind: TypeSRQ, container: "bnxt_re_srq", member: "ib_srq", layout: whole(trace.KindSRQ, "umem")},
		{kind: TypeMR, container: "bnxt_re_mr", member: "ib_mr", layout: whole(trace.KindMR, "ib_umem")},
	},
	// The first page is kernel memory that the context shares.
	uar:        func(pageOffset uint64) bool { return pageOffset != 0 },
	extendedQP: true,
}

func bnxtQP(qp scope) describer {
	sq, rq := qp.umem("sumem"), qp.umem("rumem")
	return func(v values, o *Object) {
		sq.add(v, o, trace.KindSQ)
		rq.add(v, o, trace.KindRQ)
	}
}
