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
		{kind: TypeQP, container: "mlx4_ib_qp", member: "ibqp", layout: mlx4QP},
		{kind: TypeCQ, container: "mlx4_ib_cq", member: "ibcq", layout: mlx4Queue(trace.KindCQ, 8)},
		{kind: TypeSRQ, container: "mlx4_ib_srq", member: "ibsrq", layout: mlx4Queue(trace.KindSRQ, 4)},
		{kind: TypeWQ, container: "mlx4_ib_qp", member: "ibwq", layout: mlx4WQ},
		{kind: TypeMR, container: "mlx4_ib_mr", member: "ibmr", layout: whole(trace.KindMR, "umem")},
	},
	// The doorbells and the BlueFlame page; the clock comes after them.
	uar:        func(pageOffset uint64) bool { return pageOffset <= 1 },
	extendedCQ: true,
}

// mlx4QP is one allocation, with the ring of the larger stride first. An RSS QP has none.
func mlx4QP(qp scope) describer {
	sq, rq, db := mlx4Part(qp, trace.KindSQ, "sq"), mlx4Part(qp, trace.KindRQ, "rq"), qp.db("db", 4)
	return func(v values, o *Object) {
		sq(v, o)
		rq(v, o)
		db.add(v, o)
	}
}

// mlx4WQ is a QP of which only the RQ is used.
func mlx4WQ(qp scope) describer {
	rq, db := mlx4Part(qp, trace.KindRWQ, "rq"), qp.db("db", 4)
	return func(v values, o *Object) {
		rq(v, o)
		db.add(v, o)
	}
}

func mlx4Part(qp scope, kind trace.Kind, queue string) describer {
	buffer := qp.umem("umem")
	offset, slots, shift := qp.field(queue+".offset"), qp.field(queue+".wqe_cnt"), qp.field(queue+".wqe_shift")
	return func(v values, o *Object) {
		buffer.addPart(v, o, kind, v.of(offset), v.of(offset)+v.of(slots)<<v.of(shift))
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
