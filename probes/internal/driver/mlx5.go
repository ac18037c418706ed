package driver

import (
	"cmp"

	"qtrace/trace"
)

// MLX5 is RDMA_DRIVER_MLX5.
const MLX5 ID = 1

var mlx5 = driver{
	id:             MLX5,
	name:           "mlx5",
	library:        "libmlx5.so",
	directVerbs:    "mlx5dv_",
	marker:         "mlx5_ib_qp",
	implicitParent: "private.(mlx5_ib_mr).parent.umem",
	objects: []objectLayout{
		{kind: TypeQP, container: "mlx5_ib_qp", member: "ibqp", layout: mlx5QP},
		{kind: TypeCQ, container: "mlx5_ib_cq", member: "ibcq", layout: mlx5Queue(trace.KindCQ, "buf.umem")},
		{kind: TypeSRQ, container: "mlx5_ib_srq", member: "ibsrq", layout: mlx5Queue(trace.KindSRQ, "umem", "msrq.max")},
		{kind: TypeWQ, container: "mlx5_ib_rwq", member: "ibwq", optional: true, layout: mlx5Queue(trace.KindRWQ, "umem", "wqe_count")},
		{kind: TypeMR, container: "mlx5_ib_mr", member: "ibmr", layout: whole(trace.KindMR, "umem")},
		{kind: TypeDEVXObject, container: "devx_obj", optional: true, layout: devxObject},
		{kind: TypeDEVXUmem, object: trace.ObjectDEVX, container: "devx_umem", optional: true, layout: devxUmem},
	},
	uar:        mlx5UAR,
	wrid:       mlx5Arrays,
	extendedQP: true,
	extendedCQ: true,
	// The two words of verbs_qp, and then mlx5dv_qp_ex: a mask and 12 functions.
	moreQPWords: 2 + 1 + 12,
}

const (
	mlx5RecordBytes = 8
	mlx5BlockShift  = 6 // the SQ counts in blocks of 64 bytes

	qpRawPacket     = 8       // IB_QPT_RAW_PACKET
	mlx5DCT         = 0x1003  // MLX5_IB_QPT_DCT
	createSourceQPN = 1 << 10 // IB_QP_CREATE_SOURCE_QPN
)

// mlx5UAR reads the command in a mapping's offset: enum mlx5_ib_mmap_cmd, then dynamic entries.
func mlx5UAR(pageOffset uint64) bool {
	const regular, writeCombining, nonCached, allocated, firstDynamic = 0, 2, 3, 6, 9
	switch command := pageOffset >> 8 & 0xff; command {
	case regular, writeCombining, nonCached, allocated:
		return true
	default:
		return command >= firstDynamic
	}
}

// mlx5QP has a union with a variant for each sort of QP. The usual one is a
// single allocation, the RQ and then the SQ.
func mlx5QP(qp scope) describer {
	sort, flags, rss := qp.optional().field("type"), qp.optional().field("flags"), qp.optional().field("is_rss")
	buffer := qp.umem("trans_qp.base.ubuffer.umem")
	rawRQ := qp.optional().umem("raw_packet_qp.rq.base.ubuffer.umem")
	rawSQ := qp.optional().umem("raw_packet_qp.sq.ubuffer.umem")
	sq, send, receive := qp.field("sq.offset"), qp.field("sq.wqe_cnt"), qp.field("rq.wqe_cnt")
	db := qp.db("db", mlx5RecordBytes)
	return func(v values, o *Object) {
		sqBytes := v.of(send) << mlx5BlockShift
		switch {
		case v.of(rss) != 0 || v.of(sort) == mlx5DCT:
			return
		case v.of(sort) == qpRawPacket || v.of(flags)&createSourceQPN != 0:
			rawRQ.addPart(v, o, trace.KindRQ, 0, v.of(sq))
			rawSQ.addPart(v, o, trace.KindSQ, 0, sqBytes)
		default:
			buffer.addPart(v, o, trace.KindRQ, 0, v.of(sq))
			buffer.addPart(v, o, trace.KindSQ, v.of(sq), v.of(sq)+sqBytes)
		}
		db.add(v, o)
		o.Slots = Slots{uint32(v.of(send)), uint32(v.of(receive))}
	}
}

// mlx5Queue is the layout of a ring and its record. A receive queue names its count of slots.
func mlx5Queue(kind trace.Kind, ring string, count ...string) func(scope) describer {
	return func(s scope) describer {
		buffer, db, slots := s.umem(ring), s.db("db", mlx5RecordBytes), s.optional().field(count...)
		return func(v values, o *Object) {
			buffer.add(v, o, kind)
			db.add(v, o)
			o.Slots.Receive = uint32(v.of(slots))
		}
	}
}

// Offsets in struct mlx5_wq, which starts with wrid.
const (
	mlx5WQEHead  = 8
	mlx5WQECount = 28
	mlx5WQEShift = 56 // before rdma-core 40, the ring's offset is here and the shift 4 bytes earlier
	mlx5QueueEnd = 64
	mlx5WRData   = 72
	mlx5WQBytes  = 80
)

// mlx5Arrays relies on the provider to allocate before it calls the kernel.
// So the first match is the object's own, whatever follows its struct.
func mlx5Arrays(o Object, m memory) []Ring {
	switch o.Object {
	case trace.ObjectQP:
		// The user handle is followed by the function tables and two struct mlx5_buf.
		first, last := qpFunctionsAt+8*qpFunctions, len(m)-mlx5WQBytes
		slots := o.Slots.Send
		if slots == 0 {
			return mlx5ReceiveArray(m, first, last, o.Slots.Receive)
		}
		sq, ok := scan(first, last, func(at int) bool {
			return m.isPointer(at) && m.isPointer(at+mlx5WQEHead) && m.isPointer(at+mlx5WRData) &&
				m.uint32(at+mlx5WQECount) == slots && (m.uint32(at+mlx5WQEShift) == mlx5BlockShift || m.uint32(at+mlx5WQEShift-4) == mlx5BlockShift)
		})
		if !ok {
			return nil
		}
		arrays := []Ring{m.array(sq, slots, 8), m.array(sq+mlx5WQEHead, slots, 4), m.array(sq+mlx5WRData, slots, 4)}
		return append(arrays, mlx5ReceiveArray(m, sq+mlx5WQBytes, sq+mlx5WQBytes+48, o.Slots.Receive)...)
	case trace.ObjectWQ:
		if buf, ok := m.pointerTo(o, trace.KindRWQ, 256); ok {
			return mlx5ReceiveArray(m, buf+16, buf+112, o.Slots.Receive)
		}
	case trace.ObjectSRQ:
		// The provider may keep a second half, its wait queue, that it does not tell the kernel of.
		if buf, ok := m.pointerTo(o, trace.KindSRQ, 256); ok {
			return m.srqArray(buf+16, buf+112, o.Slots.Receive, 2*o.Slots.Receive)
		}
	}
	return nil
}

// mlx5ReceiveArray matches a struct mlx5_wq with nothing in the members that only an SQ uses.
func mlx5ReceiveArray(m memory, first, last int, slots uint32) []Ring {
	at, ok := scan(first, last, func(at int) bool {
		// An RQ's offset is 0.
		shift := cmp.Or(m.uint32(at+mlx5WQEShift), m.uint32(at+mlx5WQEShift-4))
		return m.isPointer(at) && m.uint32(at+mlx5WQECount) == slots && shift >= 4 &&
			m.word(at+mlx5WQEHead)|m.word(at+mlx5QueueEnd)|m.word(at+mlx5WRData) == 0
	})
	if !ok || slots == 0 {
		return nil
	}
	return []Ring{m.array(at, slots, 8)}
}
