package driver

import "qtrace/trace"

// MLX4 is RDMA_DRIVER_MLX4.
const MLX4 ID = 2

var mlx4 = driver{
	id:          MLX4,
	name:        "mlx4",
	library:     "libmlx4.so",
	directVerbs: "mlx4dv_",
	marker:      "mlx4_ib_qp",
	objects: []objectLayout{
		{kind: TypeQP, container: "mlx4_ib_qp", member: "ibqp", layout: mlx4Rings(trace.KindSQ, trace.KindRQ)},
		{kind: TypeCQ, container: "mlx4_ib_cq", member: "ibcq", layout: mlx4Queue(trace.KindCQ, 8)},
		{kind: TypeSRQ, container: "mlx4_ib_srq", member: "ibsrq", layout: mlx4Queue(trace.KindSRQ, 4)},
		{kind: TypeWQ, container: "mlx4_ib_qp", member: "ibwq", layout: mlx4Rings(trace.KindNone, trace.KindRWQ)},
		{kind: TypeMR, container: "mlx4_ib_mr", member: "ibmr", layout: whole(trace.KindMR, "umem")},
	},
	// The doorbells and the BlueFlame page; the clock comes after them.
	uar:        func(pageOffset uint64) bool { return pageOffset <= 1 },
	extendedCQ: true,
}

// mlx4Rings is one allocation, with the RQ first only if its stride is the larger.
// The driver sets sq.offset and rq.offset for the kernel's own QPs alone. An RSS
// QP has no rings, and a WQ is a QP with an SQ of one entry that is never used.
func mlx4Rings(sendKind, receiveKind trace.Kind) func(scope) describer {
	return func(qp scope) describer {
		buffer, db := qp.umem("umem"), qp.db("db", 4)
		send, sendShift := qp.field("sq.wqe_cnt"), qp.field("sq.wqe_shift")
		receive, receiveShift := qp.field("rq.wqe_cnt"), qp.field("rq.wqe_shift")
		return func(v values, o *Object) {
			sqBytes, rqBytes := v.of(send)<<v.of(sendShift), v.of(receive)<<v.of(receiveShift)
			sq, rq := uint64(0), sqBytes
			if v.of(receiveShift) > v.of(sendShift) {
				sq, rq = rqBytes, 0
			}
			if sendKind != trace.KindNone {
				buffer.addPart(v, o, sendKind, sq, sq+sqBytes)
			}
			buffer.addPart(v, o, receiveKind, rq, rq+rqBytes)
			db.add(v, o)
		}
	}
}

func mlx4Queue(kind trace.Kind, recordBytes uint64) func(scope) describer {
	return func(s scope) describer {
		buffer, db := s.umem("umem"), s.db("db", recordBytes)
		return func(v values, o *Object) {
			buffer.add(v, o, kind)
			db.add(v, o)
		}
	}
}
