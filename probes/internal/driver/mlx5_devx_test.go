package driver

import (
	"slices"
	"strings"
	"testing"

	"qtrace/trace"
)

// TestDEVXFieldsAreTheKernels reads mlx5_ifc.h through BTF. Its structs have a byte for each bit.
func TestDEVXFieldsAreTheKernels(t *testing.T) {
	kernel := newest.kernel(t)
	header, err := kernel.TypesFromSource("drivers/infiniband/hw/mlx5/doorbell.c")
	check(t, err)
	types, err := LoadFrom(kernel.BTF, header)
	check(t, err)
	k := newKernelMemory(t, types)
	named := func(path string) ifcField {
		name, member, _ := strings.Cut(path, ".")
		at, width := k.locate("mlx5_ifc_"+name+"_bits", member)
		return ifcField{int(at.Bytes()), int(width.Bytes())}
	}

	for path, got := range map[string]ifcField{
		"create_cq_in.opcode": devxOpcode,
		"rst2init_qp_in.qpn":  devxNumber, "init2rtr_qp_in.qpn": devxNumber,
		"destroy_umem_in.umem_id": {2*32 + 8, 24},

		"create_cq_in.cq_context.cqe_sz": devxCQEntrySize, "create_cq_in.cq_context.log_cq_size": devxCQLogSize,
		"create_cq_in.cq_context.dbr_addr": devxCQRecord.offset,

		"create_qp_in.qpc.rq_type": devxRQType, "create_qp_in.qpc.log_rq_size": devxRQLogSize, "create_qp_in.qpc.log_rq_stride": devxRQLogStride,
		"create_qp_in.qpc.no_sq": devxNoSQ, "create_qp_in.qpc.log_sq_size": devxSQLogSize, "create_qp_in.qpc.dbr_addr": devxQPRecord.offset,
		"create_qp_in.wq_umem_id": devxQPRings.umem, "create_qp_in.wq_umem_offset": devxQPRings.offset,

		"wq.log_wq_stride": devxWQLogStride, "wq.log_wq_sz": devxWQLogSize, "wq.wq_umem_id": devxWQRing.umem,
		"wq.wq_umem_offset": devxWQRing.offset, "wq.dbr_umem_id": devxWQRecord.umem, "wq.dbr_addr": devxWQRecord.offset,
	} {
		if want := named(path); got != want {
			t.Errorf("%s is at %#x, want %#x", path, got, want)
		}
	}

	// The kernel has no name for these. By the headers of UCX and DPDK, each lies just before a field that it names.
	for next, got := range map[string]ifcField{
		"create_cq_in.cq_umem_valid":             devxCQRing.umem,
		"create_cq_in.cq_context.reserved_at_40": devxCQRecord.umem,
		"create_qp_in.wq_umem_offset":            devxQPRecord.umem,
	} {
		if want := named(next).at; got.at+got.width != want {
			t.Errorf("the field before %s is at %#x, want it to end at %#x", next, got, want)
		}
	}
	if context := named("create_cq_in.cq_context"); devxCQRing.offset.at != context.at+context.width {
		t.Errorf("cq_umem_offset is at %#x, want it after the context at %#x", devxCQRing.offset, context)
	}
	if last := named("create_qp_in.wq_umem_id"); last.at+last.width != 8*DEVXCommandBytes {
		t.Errorf("the last field is at %#x", last)
	}

	for opcode, path := range map[uint64]string{
		devxCreateRMP: "create_rmp_in.ctx.wq", devxCreateXRQ: "create_xrq_in.xrq_context.wq",
		devxCreateSQ: "create_sq_in.ctx.wq", devxCreateRQ: "create_rq_in.ctx.wq",
	} {
		if got, want := devxWQs[opcode].at, named(path).at; got != want {
			t.Errorf("%s is at %#x, want %#x", path, got, want)
		}
	}
	checkEnums(t, k.specs, map[string]uint64{
		"MLX5_CMD_OP_CREATE_CQ": devxCreateCQ, "MLX5_CMD_OP_CREATE_QP": devxCreateQP, "MLX5_CMD_OP_CREATE_RMP": devxCreateRMP,
		"MLX5_CMD_OP_CREATE_XRC_SRQ": devxCreateXRCSRQ, "MLX5_CMD_OP_RST2INIT_QP": devxRST2INIT, "MLX5_CMD_OP_INIT2INIT_QP": devxINIT2INIT,
		"MLX5_CMD_OP_CREATE_XRQ": devxCreateXRQ, "MLX5_CMD_OP_CREATE_SQ": devxCreateSQ, "MLX5_CMD_OP_CREATE_RQ": devxCreateRQ,
	})
}

func TestAQPsRingsAreReadyByItsState(t *testing.T) {
	for _, test := range []struct {
		name   string
		opcode uint16
		want   []trace.Kind
	}{
		{"RST2INIT", 0x502, []trace.Kind{trace.KindRQ}},
		{"INIT2RTR", 0x503, []trace.Kind{trace.KindRQ, trace.KindSQ}},
		{"MODIFY_RMP", 0x90d, nil},
	} {
		qp, ready := ParseDEVXChange([]byte{byte(test.opcode >> 8), byte(test.opcode), 9: 1, 2, 3})
		if !slices.Equal(ready, test.want) || ready != nil && qp != 0x010203 {
			t.Errorf("%s: got QP %#x and %v", test.name, qp, ready)
		}
	}
}

func FuzzDEVXCommands(f *testing.F) {
	for _, opcode := range []uint16{devxCreateCQ, devxCreateQP, devxCreateXRQ, devxCreateRMP} {
		command := append([]byte{byte(opcode >> 8), byte(opcode)}, slices.Repeat([]byte{0xff}, DEVXCommandBytes)...)
		f.Add(command)
		f.Add(command[:16])
	}
	f.Fuzz(func(t *testing.T, command []byte) {
		o, _ := ParseDEVX(command)
		if len(o.Rings) > 3 || slices.ContainsFunc(o.Rings, func(r Ring) bool { return r.Bytes == 0 || r.Key == 0 || r.Join != ByUmem }) {
			t.Errorf("got %+v", o)
		}
	})
}
