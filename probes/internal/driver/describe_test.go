package driver

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"qtrace/test/guest"
	"qtrace/trace"
)

const (
	owner       = 0xffff8881_00000000
	scatterlist = 0xffff8882_00000000
	ringAt      = 0x7f00_0010_0000
	secondAt    = 0x7f00_0020_0000
	pageAt      = 0x7f00_0030_0000
	// recordDMA is a doorbell record 0x48 bytes into its page.
	recordDMA = 0xfe00_0048
)

func (k *kernelMemory) umem(address, length uint64, flags ...string) uint64 {
	values := members{"address": address, "length": length, "owning_mm": owner, "writable": 1}
	if k.has("ib_umem", "sg_head") {
		values["sg_head.sgl"] = scatterlist
	} else {
		values["sgt_append.sgt.sgl"] = scatterlist
	}
	for _, flag := range flags {
		values[flag] = 1
	}
	return k.add("ib_umem", values)
}

func pinned(kind trace.Kind, address, bytes uint64) Ring {
	return Ring{Kind: kind, Address: address, Bytes: bytes, Backing: Pinned}
}

// described is one object as the driver's create function leaves it.
type described struct {
	name      string
	id        ID
	kind      ObjectType
	container string
	member    string
	values    members
	rings     []Ring
	slots     Slots
}

func mlx5Objects(k *kernelMemory, _ guest.Series) []described {
	page := k.add("mlx5_ib_user_db_page", members{"umem": k.umem(pageAt, pageBytes)})
	with := func(values members) members {
		values["db.u.user_page"], values["db.dma"] = page, recordDMA
		return values
	}
	record, ring := pinned(trace.KindDoorbell, pageAt+0x48, 8), k.umem(ringAt, 0x5000)
	objects := []described{
		{"RC QP", MLX5, TypeQP, "mlx5_ib_qp", "ibqp", with(members{"type": 2, "trans_qp.base.ubuffer.umem": ring, "sq.offset": 0x400, "sq.wqe_cnt": 256, "rq.wqe_cnt": 64}),
			[]Ring{pinned(trace.KindRQ, ringAt, 0x400), pinned(trace.KindSQ, ringAt+0x400, 0x4000), record}, Slots{256, 64}},
		{"QP on an SRQ", MLX5, TypeQP, "mlx5_ib_qp", "ibqp", with(members{"type": 2, "trans_qp.base.ubuffer.umem": ring, "sq.wqe_cnt": 256}),
			[]Ring{pinned(trace.KindSQ, ringAt, 0x4000), record}, Slots{256, 0}},
		{"raw packet QP", MLX5, TypeQP, "mlx5_ib_qp", "ibqp", with(members{
			"type": 8, "raw_packet_qp.rq.base.ubuffer.umem": ring, "raw_packet_qp.sq.ubuffer.umem": k.umem(secondAt, 0x1000),
			"sq.offset": 0x400, "sq.wqe_cnt": 64, "rq.wqe_cnt": 64,
		}), []Ring{pinned(trace.KindRQ, ringAt, 0x400), pinned(trace.KindSQ, secondAt, 0x1000), record}, Slots{64, 64}},
		// The other variants of the union may hold anything where the umem would be.
		{"RSS QP", MLX5, TypeQP, "mlx5_ib_qp", "ibqp", members{"type": 8, "is_rss": 1, "raw_packet_qp.rq.base.ubuffer.umem": ring, "sq.offset": 64}, nil, Slots{}},
		{"DCT", MLX5, TypeQP, "mlx5_ib_qp", "ibqp", members{"type": 0x1003, "trans_qp.base.ubuffer.umem": ring, "sq.offset": 64}, nil, Slots{}},
		{"CQ", MLX5, TypeCQ, "mlx5_ib_cq", "ibcq", with(members{"buf.umem": ring}), []Ring{pinned(trace.KindCQ, ringAt, 0x5000), record}, Slots{}},
		{"SRQ", MLX5, TypeSRQ, "mlx5_ib_srq", "ibsrq", with(members{"umem": ring, "msrq.max": 128}), []Ring{pinned(trace.KindSRQ, ringAt, 0x5000), record}, Slots{0, 128}},
		{"RWQ", MLX5, TypeWQ, "mlx5_ib_rwq", "ibwq", with(members{"umem": ring, "wqe_count": 32}), []Ring{pinned(trace.KindRWQ, ringAt, 0x5000), record}, Slots{0, 32}},
		{"DEVX QP", MLX5, TypeDEVXObject, "devx_obj", "", members{"obj_id": 0x500<<32 | 17}, nil, Slots{}},
		{"DEVX XRC SRQ", MLX5, TypeDEVXObject, "devx_obj", "", members{"obj_id": 0x705<<32 | 17}, nil, Slots{}},
		{"DEVX key", MLX5, TypeDEVXObject, "devx_obj", "", members{"obj_id": 0x200<<32 | 17}, nil, Slots{}},
		{"DEVX umem", MLX5, TypeDEVXUmem, "devx_umem", "", members{"umem": ring, "dinbox.2": 0x030201 << 8}, []Ring{pinned(trace.KindDEVX, ringAt, 0x5000)}, Slots{}},
		{"MR", MLX5, TypeMR, "mlx5_ib_mr", "ibmr", members{"umem": ring}, []Ring{pinned(trace.KindMR, ringAt, 0x5000)}, Slots{}},
		{"null MR", MLX5, TypeMR, "mlx5_ib_mr", "ibmr", members{}, nil, Slots{}},
		{"on-demand MR", MLX5, TypeMR, "mlx5_ib_mr", "ibmr", members{"umem": k.umem(ringAt, 64, "is_odp")},
			[]Ring{{Kind: trace.KindMR, Address: ringAt, Bytes: 64, Backing: OnDemand}}, Slots{}},
	}
	if !k.has("ib_umem", "is_dmabuf") {
		return objects
	}
	// The address of a dma-buf's umem is an offset into it.
	inDevice := k.add("mlx5_ib_user_db_page", members{"umem": k.umem(pageAt, 8, "is_dmabuf")})
	return append(objects,
		described{"dma-buf MR", MLX5, TypeMR, "mlx5_ib_mr", "ibmr", members{"umem": k.umem(0, 64, "is_dmabuf")},
			[]Ring{{Kind: trace.KindMR, Bytes: 64, Backing: DeviceMemory}}, Slots{}},
		described{"CQ with its record in a dma-buf", MLX5, TypeCQ, "mlx5_ib_cq", "ibcq", members{"buf.umem": ring, "db.u.user_page": inDevice, "db.dma": recordDMA},
			[]Ring{pinned(trace.KindCQ, ringAt, 0x5000)}, Slots{}})
}

// mlx4Objects leaves sq.offset and rq.offset at 0, as set_user_sq_size does. The rings are where mlx4_alloc_qp_buf puts them.
func mlx4Objects(k *kernelMemory, _ guest.Series) []described {
	page, ring := k.add("mlx4_ib_user_db_page", members{"umem": k.umem(pageAt, pageBytes)}), k.umem(ringAt, 0x3000)
	const sendShift = 6
	queues := func(send, receive, receiveShift uint64) members {
		return members{
			"umem": k.umem(ringAt, send<<sendShift+receive<<receiveShift), "db.u.user_page": page, "db.dma": recordDMA,
			"sq.wqe_cnt": send, "sq.wqe_shift": sendShift, "rq.wqe_cnt": receive, "rq.wqe_shift": receiveShift,
		}
	}
	queue := members{"umem": ring, "db.u.user_page": page, "db.dma": recordDMA}
	record := pinned(trace.KindDoorbell, pageAt+0x48, 4)
	return []described{
		{"QP", MLX4, TypeQP, "mlx4_ib_qp", "ibqp", queues(128, 64, 4), []Ring{pinned(trace.KindSQ, ringAt, 0x2000), pinned(trace.KindRQ, ringAt+0x2000, 0x400), record}, Slots{}},
		{"QP with equal strides", MLX4, TypeQP, "mlx4_ib_qp", "ibqp", queues(128, 64, 6), []Ring{pinned(trace.KindSQ, ringAt, 0x2000), pinned(trace.KindRQ, ringAt+0x2000, 0x1000), record}, Slots{}},
		{"QP with larger receives", MLX4, TypeQP, "mlx4_ib_qp", "ibqp", queues(128, 8, 7), []Ring{pinned(trace.KindSQ, ringAt+0x400, 0x2000), pinned(trace.KindRQ, ringAt, 0x400), record}, Slots{}},
		{"QP on an SRQ", MLX4, TypeQP, "mlx4_ib_qp", "ibqp", members{"umem": ring, "sq.wqe_cnt": 128, "sq.wqe_shift": 6}, []Ring{pinned(trace.KindSQ, ringAt, 0x2000)}, Slots{}},
		{"WQ", MLX4, TypeWQ, "mlx4_ib_qp", "ibwq", queues(1, 64, 4), []Ring{pinned(trace.KindRWQ, ringAt+64, 0x400), record}, Slots{}},
		{"WQ with larger receives", MLX4, TypeWQ, "mlx4_ib_qp", "ibwq", queues(1, 64, 7), []Ring{pinned(trace.KindRWQ, ringAt, 0x2000), record}, Slots{}},
		{"CQ", MLX4, TypeCQ, "mlx4_ib_cq", "ibcq", queue, []Ring{pinned(trace.KindCQ, ringAt, 0x3000), pinned(trace.KindDoorbell, pageAt+0x48, 8)}, Slots{}},
		{"SRQ", MLX4, TypeSRQ, "mlx4_ib_srq", "ibsrq", queue, []Ring{pinned(trace.KindSRQ, ringAt, 0x3000), record}, Slots{}},
		{"MR", MLX4, TypeMR, "mlx4_ib_mr", "ibmr", members{"umem": ring}, []Ring{pinned(trace.KindMR, ringAt, 0x3000)}, Slots{}},
	}
}

func hnsObjects(k *kernelMemory, _ guest.Series) []described {
	page, ring := k.add("hns_roce_user_db_page", members{"umem": k.umem(pageAt, pageBytes)}), k.umem(ringAt, 0x4000)
	record := func(offset uint64) Ring { return pinned(trace.KindDoorbell, pageAt+offset, 4) }
	return []described{
		{"QP", HNS, TypeQP, "hns_roce_qp", "ibqp", members{
			"mtr.umem": ring, "sge.offset": 0x2000, "rq.offset": 0x3000, "buff_size": 0x4000, "sq.wqe_cnt": 128, "rq.wqe_cnt": 64,
			"sdb.u.user_page": page, "sdb.virt_addr": kernelBase + 0x10, "rdb.u.user_page": page, "rdb.virt_addr": kernelBase + 0x14,
		}, []Ring{
			pinned(trace.KindSQ, ringAt, 0x2000), pinned(trace.KindSGE, ringAt+0x2000, 0x1000), pinned(trace.KindRQ, ringAt+0x3000, 0x1000), record(0x10), record(0x14),
		}, Slots{128, 64}},
		{"QP with only an SQ", HNS, TypeQP, "hns_roce_qp", "ibqp", members{"mtr.umem": ring, "sge.offset": 0x4000, "rq.offset": 0x4000, "buff_size": 0x4000, "sq.wqe_cnt": 256},
			[]Ring{pinned(trace.KindSQ, ringAt, 0x4000)}, Slots{256, 0}},
		{"CQ", HNS, TypeCQ, "hns_roce_cq", "ib_cq", members{"mtr.umem": ring, "db.u.user_page": page, "db.virt_addr": kernelBase + 8},
			[]Ring{pinned(trace.KindCQ, ringAt, 0x4000), record(8)}, Slots{}},
		{"SRQ", HNS, TypeSRQ, "hns_roce_srq", "ibsrq", members{"buf_mtr.umem": ring, "idx_que.mtr.umem": k.umem(secondAt, 0x1000), "wqe_cnt": 1024},
			[]Ring{pinned(trace.KindSRQ, ringAt, 0x4000), pinned(trace.KindIndex, secondAt, 0x1000)}, Slots{0, 1024}},
		{"MR", HNS, TypeMR, "hns_roce_mr", "ibmr", members{"pbl_mtr.umem": ring}, []Ring{pinned(trace.KindMR, ringAt, 0x4000)}, Slots{}},
	}
}

func erdmaObjects(k *kernelMemory, series guest.Series) []described {
	mem, dma := "_mem.umem", "dbrec_dma"
	if series == guest.Linux61 {
		mem, dma = "_mtt.umem", "db_info_dma_addr"
	}
	page, ring := k.add("erdma_user_dbrecords_page", members{"umem": k.umem(pageAt, pageBytes)}), k.umem(ringAt, 0x2000)
	record := func(offset uint64) Ring { return pinned(trace.KindDoorbell, pageAt+offset, 8) }
	return []described{
		{"QP", ERDMA, TypeQP, "erdma_qp", "ibqp", members{
			"user_qp.sq" + mem: ring, "user_qp.rq" + mem: k.umem(ringAt+0x2000, 0x1000), "attrs.sq_size": 256, "attrs.rq_size": 128,
			"user_qp.user_dbr_page": page, "user_qp.sq_" + dma: recordDMA, "user_qp.rq_" + dma: recordDMA + 8,
		}, []Ring{pinned(trace.KindSQ, ringAt, 0x2000), pinned(trace.KindRQ, ringAt+0x2000, 0x1000), record(0x48), record(0x50)}, Slots{256, 128}},
		{"CQ", ERDMA, TypeCQ, "erdma_cq", "ibcq", members{"user_cq.qbuf" + mem: ring, "user_cq.user_dbr_page": page, "user_cq." + dma: recordDMA},
			[]Ring{pinned(trace.KindCQ, ringAt, 0x2000), record(0x48)}, Slots{}},
		{"MR", ERDMA, TypeMR, "erdma_mr", "ibmr", members{"mem.umem": ring}, []Ring{pinned(trace.KindMR, ringAt, 0x2000)}, Slots{}},
	}
}

func mthcaObjects(k *kernelMemory, _ guest.Series) []described {
	keyed := func(kind trace.Kind, offset, bytes uint64) Ring {
		return Ring{Kind: kind, Address: offset, Bytes: bytes, Backing: Pinned, Join: ByKey, Key: 0x2a00}
	}
	// The context has only its third page of records.
	const index = 2*512 + 9
	record := pinned(trace.KindDoorbell, pageAt+9*8, 8)
	return []described{
		{"QP", MTHCA, TypeQP, "mthca_qp", "ibqp", members{"mr.ibmr.lkey": 0x2a00, "rq.max": 3, "rq.wqe_shift": 6, "sq.max": 16, "sq.wqe_shift": 7, "sq.db_index": index},
			[]Ring{keyed(trace.KindRQ, 0, 192), keyed(trace.KindSQ, 256, 2048), record}, Slots{16, 3}},
		{"CQ", MTHCA, TypeCQ, "mthca_cq", "ibcq", members{"buf.mr.ibmr.lkey": 0x2a00, "arm_db_index": index}, []Ring{keyed(trace.KindCQ, 0, 0), record}, Slots{}},
		{"SRQ", MTHCA, TypeSRQ, "mthca_srq", "ibsrq", members{"mr.ibmr.lkey": 0x2a00, "max": 64, "db_index": index}, []Ring{keyed(trace.KindSRQ, 0, 0), record}, Slots{0, 64}},
		{"MR", MTHCA, TypeMR, "mthca_mr", "ibmr", members{"umem": k.umem(ringAt, 100)}, []Ring{pinned(trace.KindMR, ringAt, 100)}, Slots{}},
	}
}

// irdmaObjects has the sizes as irdma_uk_qp_init sets them: sq_size counts requests, here of four quanta each.
func irdmaObjects(k *kernelMemory, _ guest.Series) []described {
	const bytes = 0x3000 + 64
	ring := k.umem(ringAt, bytes)
	list := func(umem uint64) uint64 {
		return k.add("irdma_pbl", members{"iwmr": k.add("irdma_mr", members{"region": umem})})
	}
	qp := func(send uint64) members {
		return members{
			"iwpbl": list(ring), "sc_qp.qp_uk.sq_size": send, "sc_qp.qp_uk.sq_ring.size": send << 2,
			"sc_qp.qp_uk.rq_size": 32, "sc_qp.qp_uk.rq_ring.size": 32, "sc_qp.qp_uk.rq_wqe_size_multiplier": 4,
		}
	}
	shadow := pinned(trace.KindDoorbell, ringAt+0x3000, 64)
	objects := []described{
		{"QP", IRDMA, TypeQP, "irdma_qp", "ibqp", qp(64), []Ring{pinned(trace.KindSQ, ringAt, 0x2000), pinned(trace.KindRQ, ringAt+0x2000, 0x1000), shadow}, Slots{}},
		{"QP whose sizes do not add up", IRDMA, TypeQP, "irdma_qp", "ibqp", qp(32), []Ring{pinned(trace.KindQueue, ringAt, bytes)}, Slots{}},
		{"MR", IRDMA, TypeMR, "irdma_mr", "ibmr", members{"region": ring}, []Ring{pinned(trace.KindMR, ringAt, bytes)}, Slots{}},
		{"MR of a CQ", IRDMA, TypeMR, "irdma_mr", "ibmr", members{"region": ring, "type": 2}, []Ring{pinned(trace.KindQueue, ringAt, bytes)}, Slots{}},
	}
	if k.has("irdma_srq", "iwpbl") {
		objects = append(objects, described{"SRQ", IRDMA, TypeSRQ, "irdma_srq", "ibsrq", members{"iwpbl": list(ring)}, []Ring{pinned(trace.KindSRQ, ringAt, 0x3000), shadow}, Slots{}})
	}
	if k.has("irdma_cq", "iwpbl") {
		return append(objects,
			described{"CQ", IRDMA, TypeCQ, "irdma_cq", "ibcq", members{"iwpbl": list(k.umem(ringAt, 0x3000)), "iwpbl_shadow": list(k.umem(secondAt, 64))},
				[]Ring{pinned(trace.KindCQ, ringAt, 0x3000), pinned(trace.KindDoorbell, secondAt, 64)}, Slots{}},
			described{"CQ of a card that cannot resize", IRDMA, TypeCQ, "irdma_cq", "ibcq", members{"iwpbl": list(ring)}, []Ring{pinned(trace.KindCQ, ringAt, 0x3000), shadow}, Slots{}})
	}
	// The ring of a resized CQ must differ from the old one, or it is not looked for.
	for _, entries := range []uint64{4, 1024} {
		objects = append(objects, described{"CQ", IRDMA, TypeCQ, "irdma_cq", "ibcq", members{"sc_cq.cq_uk.cq_size": entries},
			[]Ring{{Kind: trace.KindCQ, Backing: Pinned, Join: ByLastMR, Key: 32 * entries}}, Slots{}})
	}
	return objects
}

func bnxtObjects(k *kernelMemory, _ guest.Series) []described {
	ring, second := k.umem(ringAt, 0x2000), k.umem(secondAt, 0x1000)
	objects := []described{
		{"QP", BnxtRE, TypeQP, "bnxt_re_qp", "ib_qp", members{"sumem": ring, "rumem": second},
			[]Ring{pinned(trace.KindSQ, ringAt, 0x2000), pinned(trace.KindRQ, secondAt, 0x1000)}, Slots{}},
		{"CQ", BnxtRE, TypeCQ, "bnxt_re_cq", "ib_cq", members{"umem": ring}, []Ring{pinned(trace.KindCQ, ringAt, 0x2000)}, Slots{}},
		{"SRQ", BnxtRE, TypeSRQ, "bnxt_re_srq", "ib_srq", members{"umem": ring}, []Ring{pinned(trace.KindSRQ, ringAt, 0x2000)}, Slots{}},
		{"MR", BnxtRE, TypeMR, "bnxt_re_mr", "ib_mr", members{"ib_umem": ring}, []Ring{pinned(trace.KindMR, ringAt, 0x2000)}, Slots{}},
	}
	return append(objects, described{"CQ as a resize returns", BnxtRE, TypeCQ, "bnxt_re_cq", "ib_cq", members{"umem": ring, "resize_umem": second},
		[]Ring{pinned(trace.KindCQ, secondAt, 0x1000)}, Slots{}})
}

// entry makes an rdma_user_mmap_entry of two pages, and the ring that it stands for.
func (k *kernelMemory) entry(kind trace.Kind, page uint64) (uint64, Ring) {
	return k.add("rdma_user_mmap_entry", members{"start_pgoff": page, "npages": 2}),
		Ring{Kind: kind, Bytes: 2 * pageBytes, Backing: Mapped, Join: ByOffset, Key: page * pageBytes}
}

func efaObjects(k *kernelMemory, _ guest.Series) []described {
	doorbells, _ := k.entry(trace.KindUAR, 9)
	sqEntry, sq := k.entry(trace.KindSQ, 0)
	rqEntry, rq := k.entry(trace.KindRQ, 2)
	cqEntry, cq := k.entry(trace.KindCQ, 4)
	objects := []described{
		{"QP", EFA, TypeQP, "efa_qp", "ibqp", members{"sq_db_mmap_entry": doorbells, "llq_desc_mmap_entry": sqEntry, "rq_mmap_entry": rqEntry}, []Ring{sq, rq}, Slots{}},
		{"QP that only sends", EFA, TypeQP, "efa_qp", "ibqp", members{"sq_db_mmap_entry": doorbells, "llq_desc_mmap_entry": sqEntry}, []Ring{sq}, Slots{}},
		{"CQ", EFA, TypeCQ, "efa_cq", "ibcq", members{"mmap_entry": cqEntry}, []Ring{cq}, Slots{}},
		{"MR", EFA, TypeMR, "efa_mr", "ibmr", members{"umem": k.umem(ringAt, 100)}, []Ring{pinned(trace.KindMR, ringAt, 100)}, Slots{}},
	}
	if k.has("efa_cq", "umem") {
		objects = append(objects, described{"CQ in the program's memory", EFA, TypeCQ, "efa_cq", "ibcq", members{"umem": k.umem(ringAt, 0x2000)}, []Ring{pinned(trace.KindCQ, ringAt, 0x2000)}, Slots{}})
	}
	return objects
}

func siwObjects(k *kernelMemory, _ guest.Series) []described {
	sqEntry, sq := k.entry(trace.KindSQ, 0)
	rqEntry, rq := k.entry(trace.KindRQ, 2)
	cqEntry, cq := k.entry(trace.KindCQ, 4)
	srqEntry, srq := k.entry(trace.KindSRQ, 6)
	pages := members{"owning_mm": owner}
	if k.has("siw_umem", "base_mem") {
		pages = members{"base_mem": k.umem(ringAt+5, 7)}
	}
	memory := k.add("siw_mem", members{"va": ringAt + 5, "len": 7, "umem": k.add("siw_umem", pages)})
	return []described{
		{"QP", SIW, TypeQP, "siw_qp", "base_qp", members{"sq_entry": sqEntry, "rq_entry": rqEntry}, []Ring{sq, rq}, Slots{}},
		{"CQ", SIW, TypeCQ, "siw_cq", "base_cq", members{"cq_entry": cqEntry}, []Ring{cq}, Slots{}},
		{"SRQ", SIW, TypeSRQ, "siw_srq", "base_srq", members{"srq_entry": srqEntry}, []Ring{srq}, Slots{}},
		{"MR", SIW, TypeMR, "siw_mr", "base_mr", members{"mem": memory}, []Ring{pinned(trace.KindMR, ringAt+5, 7)}, Slots{}},
	}
}

func rxeObjects(k *kernelMemory, series guest.Series) []described {
	mr := "rxe_mr"
	if series == guest.Linux510 {
		mr = "rxe_mem"
	}
	queue := k.add("rxe_queue", members{"ip": k.add("rxe_mmap_info", members{"info.offset": 0x7000, "info.size": 0x2000})})
	mapped := func(kind trace.Kind) []Ring {
		return []Ring{{Kind: kind, Bytes: 0x2000, Backing: Mapped, Join: ByOffset, Key: 0x7000}}
	}
	return []described{
		{"QP on an SRQ", RXE, TypeQP, "rxe_qp", "ibqp", members{"sq.queue": queue}, mapped(trace.KindSQ), Slots{}},
		{"CQ", RXE, TypeCQ, "rxe_cq", "ibcq", members{"queue": queue}, mapped(trace.KindCQ), Slots{}},
		{"SRQ", RXE, TypeSRQ, "rxe_srq", "ibsrq", members{"rq.queue": queue}, mapped(trace.KindSRQ), Slots{}},
		{"MR", RXE, TypeMR, mr, "ibmr", members{"umem": k.umem(ringAt+5, 7)}, []Ring{pinned(trace.KindMR, ringAt+5, 7)}, Slots{}},
	}
}

var objectsOf = map[ID]func(*kernelMemory, guest.Series) []described{
	MLX5: mlx5Objects, MLX4: mlx4Objects, HNS: hnsObjects, ERDMA: erdmaObjects,
	MTHCA: mthcaObjects, IRDMA: irdmaObjects, BnxtRE: bnxtObjects, RXE: rxeObjects, EFA: efaObjects, SIW: siwObjects,
}

// create returns the ib_uobject of an object whose number is 17.
func (k *kernelMemory) create(d described) uint64 {
	object := k.add(d.container, d.values)
	if d.member != "" {
		object = k.inner(object, d.container, d.member)
	}
	uobject := members{"object": object, "id": 3}
	switch d.kind {
	case TypeQP:
		k.set(object, "ib_qp", members{"qp_num": 17, "real_qp": object})
	case TypeWQ:
		k.set(object, "ib_wq", members{"wq_num": 17})
	case TypeDEVXObject:
	case TypeDEVXUmem:
		uobject["id"] = 17
	case TypeSRQ:
		if !k.has("ib_srq", "res") {
			uobject["id"] = 17
			break
		}
		fallthrough
	default:
		k.set(object, map[ObjectType]string{TypeCQ: "ib_cq", TypeSRQ: "ib_srq", TypeMR: "ib_mr"}[d.kind], members{"res.id": 17})
	}
	if d.id == MTHCA {
		context := k.add("mthca_ucontext", members{"db_tab": k.add("mthca_user_db_table", members{"page.2.uvirt": pageAt})})
		uobject["context"] = k.inner(context, "mthca_ucontext", "ibucontext")
	}
	return k.add("ib_uobject", uobject)
}

func TestObjectsInTheRealDriversStructs(t *testing.T) {
	for _, b := range builds {
		if !b.standin {
			t.Run(b.String(), b.checkObjects)
		}
	}
}

func (b *build) checkObjects(t *testing.T) {
	types := b.types(t)
	tables, _ := types.Tables()
	core, err := types.Core()
	check(t, err)
	k := newKernelMemory(t, types)
	for _, id := range b.drivers {
		for _, d := range objectsOf[id](k, b.series) {
			name, table, uobject := id.String()+" "+d.name, findTable(tables, id, d.kind), k.create(d)
			if table == nil {
				t.Errorf("%s has no table", name)
				continue
			}
			values := k.walk(table, uobject)
			got := table.Describe(values)
			if diff := cmp.Diff(d.rings, got.Rings, cmpopts.IgnoreFields(Ring{}, "Umem")); diff != "" || got.Slots != d.slots || got.Number != 17 || got.Alias {
				t.Errorf("%s: got %+v\n%s", name, got, diff)
			}
			if d.kind == TypeDEVXUmem && got.Key != 0x010203 {
				t.Errorf("%s: its id is %#x", name, got.Key)
			}
			if want := d.name == "DEVX QP" || d.name == "DEVX XRC SRQ" || d.kind == TypeDEVXUmem; got.DEVX != want {
				t.Errorf("%s: DEVX is %t", name, got.DEVX)
			}
			k.checkUmems(name, core, got.Rings)
			checkCoverage(t, name, table, values)
			if fallback := findTable(tables, Any, d.kind); fallback != nil {
				if bare := fallback.Describe(k.walk(fallback, uobject)); bare.Number != 17 || bare.Object != got.Object || bare.Rings != nil {
					t.Errorf("%s without its table: got %+v", name, bare)
				}
			}
		}
	}
}

// checkUmems checks that each ring lies in the umem that it names, as the core's paths read that.
func (k *kernelMemory) checkUmems(name string, core Core, rings []Ring) {
	k.tb.Helper()
	for _, ring := range rings {
		// mthca pins its doorbell pages without a umem, and so did siw its MRs.
		if ring.Join != None || ring.Umem == 0 && (strings.HasPrefix(name, "mthca") && ring.Kind == trace.KindDoorbell || !k.has("siw_umem", "base_mem") && name == "siw MR") {
			continue
		}
		v := k.walk(&Table{Paths: []Path{core.UmemAddress, core.UmemLength, core.UmemList}}, ring.Umem)
		if ring.Address < v[0] || ring.Address+ring.Bytes > v[0]+v[1] || v[2] != scatterlist {
			k.tb.Errorf("%s: the umem of the %s has address, length and list %#x", name, ring.Kind, v)
		}
	}
}

// checkCoverage checks that the rings of an object are marked for the filter, and have their owner.
func checkCoverage(t *testing.T, name string, table *Table, values []uint64) {
	t.Helper()
	object := table.Describe(values)
	for _, ring := range object.Rings {
		if ring.Join == None && !covered(table, values, ring) {
			t.Errorf("%s: the kernel's filter would not know of the %s", name, ring.Kind)
		}
		if ring.Join == None && ring.Kind != trace.KindDoorbell && object.Owner != owner {
			t.Errorf("%s: the owner is %#x", name, object.Owner)
		}
	}
}

func covered(table *Table, values []uint64, ring Ring) bool {
	return slices.ContainsFunc(table.Ranges, func(pair [2]uint8) bool {
		start, bytes := values[pair[0]], pageBytes
		if pair[1] != OnePage {
			bytes = values[pair[1]]
		}
		return start <= ring.Address && ring.Address+ring.Bytes <= start+bytes
	})
}

func TestAHandleOnAnotherQPHasNoRings(t *testing.T) {
	types := current.types(t)
	tables, _ := types.Tables()
	k := newKernelMemory(t, types)
	qp := k.add("mlx5_ib_qp", members{"ibqp.qp_num": 17, "ibqp.real_qp": kernelBase + 8, "trans_qp.base.ubuffer.umem": k.umem(ringAt, 4096), "sq.wqe_cnt": 64})
	table := findTable(tables, MLX5, TypeQP)
	if got := table.Describe(k.walk(table, k.add("ib_uobject", members{"object": qp}))); !got.Alias || got.Number != 17 || got.Rings != nil {
		t.Errorf("got %+v", got)
	}
}

// A walk takes no lock, so it may read an object that is being freed.
func TestRingsOfGarbageAreNeverEmptyOrWrapped(t *testing.T) {
	tables, _ := newest.types(t).Tables()
	random := rand.New(rand.NewPCG(1, 2))
	for _, table := range tables {
		for range 2000 {
			values := make([]uint64, len(table.Paths)-random.IntN(2))
			for i := range values {
				values[i] = []uint64{0, 1, ^uint64(0), random.Uint64(), random.Uint64() >> random.IntN(64)}[random.IntN(5)]
			}
			for _, ring := range table.Describe(values).Rings {
				implicit := ring.Kind == trace.KindMR && ring.Backing == OnDemand && ring.Address == 0 && ring.Bytes == 0
				if ring.Join == None && !implicit && ring.Address+ring.Bytes <= ring.Address {
					t.Fatalf("%s type %d makes %+v of %#x", table.Driver, table.Type, ring, values)
				}
			}
		}
	}
}
