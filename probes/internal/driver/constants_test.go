package driver

import (
	"encoding/binary"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"

	"qtrace/internal/need"
	"qtrace/test/guest"
	"qtrace/trace"
)

func TestConstantsAreTheKernels(t *testing.T) {
	want := map[string]uint64{
		"UVERBS_OBJECT_CQ": uint64(TypeCQ), "UVERBS_OBJECT_QP": uint64(TypeQP), "UVERBS_OBJECT_SRQ": uint64(TypeSRQ),
		"UVERBS_OBJECT_MR": uint64(TypeMR), "UVERBS_OBJECT_WQ": uint64(TypeWQ), "MLX5_IB_OBJECT_DEVX_OBJ": uint64(TypeDEVXObject), "MLX5_IB_OBJECT_DEVX_UMEM": uint64(TypeDEVXUmem),
		// These are in bpf/hooks/devx.h.
		"MLX5_IB_METHOD_DEVX_OBJ_CREATE": 0x1000, "MLX5_IB_METHOD_DEVX_OBJ_MODIFY": 0x1002,
		"MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN": 0x1001, "MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN": 0x1001,
		"IB_QPT_RAW_PACKET": qpRawPacket, "IB_QPT_RESERVED4": mlx5DCT, "IB_QP_CREATE_SOURCE_QPN": createSourceQPN,
	}
	for id := range ERDMA + 1 {
		want["RDMA_DRIVER_"+strings.ToUpper(id.String())] = uint64(id)
	}
	checkEnums(t, newKernelMemory(t, current.types(t)).specs, want)
}

func checkEnums(t *testing.T, specs []*btf.Spec, want map[string]uint64) {
	t.Helper()
	for _, spec := range specs {
		for typ, err := range spec.All() {
			check(t, err)
			if enum, ok := typ.(*btf.Enum); ok {
				for _, v := range enum.Values {
					if value, ok := want[v.Name]; ok && value == v.Value {
						delete(want, v.Name)
					}
				}
			}
		}
	}
	if len(want) > 0 {
		t.Errorf("the kernel's BTF does not confirm %v", want)
	}
}

// evaluate returns the values of C expressions, with the headers of an rdma-core
// version ("" for the system's).
func evaluate(t *testing.T, version string, expressions ...string) []int {
	t.Helper()
	need.Slow(t)
	source := "#include <infiniband/mlx5dv.h>\n#include <rdma/ib_user_ioctl_cmds.h>\n#include <rdma/mlx5_user_ioctl_cmds.h>\n" +
		"#include <stddef.h>\n#include <stdio.h>\nint main(void) {\n"
	statements := make([]string, len(expressions))
	for i, e := range expressions {
		statements[i] = fmt.Sprintf("printf(\"%%ld\\n\", (long)(%s));\n", e)
	}
	source += strings.Join(statements, "")
	program := filepath.Join(t.TempDir(), "evaluate")
	cmd := exec.Command(need.Program(t, "gcc"), "-o", program, "-xc", "-")
	if version != "" {
		lib, err := guest.RDMACore(version)
		check(t, err)
		cmd.Args = append(cmd.Args, "-I", filepath.Join(lib, "../include"))
	}
	cmd.Stdin = strings.NewReader(source + "}\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	out, err := exec.Command(program).Output()
	check(t, err)
	var values []int
	for word := range strings.FieldsSeq(string(out)) {
		n, err := strconv.Atoi(word)
		check(t, err)
		values = append(values, n)
	}
	return values
}

func TestMutexSizes(t *testing.T) {
	need.Slow(t)
	for goarch, triplet := range map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"} {
		cmd := exec.Command(need.Program(t, triplet+"-gcc"), "-fsyntax-only", "-xc", "-")
		cmd.Stdin = strings.NewReader(fmt.Sprintf("#include <pthread.h>\n_Static_assert(sizeof(pthread_mutex_t) == %d, \"\");\n", mutexSizes[goarch]))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", goarch, err, out)
		}
	}
	if mutexBytes == 0 {
		t.Errorf("no size for %s", runtime.GOARCH)
	}
}

// numbered returns memory in which each word tells its own offset.
func numbered(bytes int) (data []byte, offsetOf func(uint64) int) {
	const base = 1 << 32
	for at := 0; at < bytes; at += 8 {
		data = binary.LittleEndian.AppendUint64(data, base+uint64(at))
	}
	return data, func(word uint64) int { return int(word - base) }
}

func TestFunctionsAreWhereTheHeadersSay(t *testing.T) {
	data, offsetOf := numbered(1024)
	for _, test := range []struct {
		object      trace.Object
		id          ID
		verb        trace.Verb
		first, last string
	}{
		{trace.ObjectQP, HNS, trace.VerbPostSend, "offsetof(struct ibv_qp_ex, wr_atomic_cmp_swp)", "sizeof(struct ibv_qp_ex) - 8"},
		{trace.ObjectQP, MLX5, trace.VerbPostSend, "offsetof(struct ibv_qp_ex, wr_atomic_cmp_swp)", "sizeof(struct ibv_qp_ex) + 16 + sizeof(struct mlx5dv_qp_ex) - 8"},
		{trace.ObjectCQ, RXE, trace.VerbPollCQ, "offsetof(struct ibv_cq_ex, start_poll)", "sizeof(struct ibv_cq_ex) - 8"},
		{trace.ObjectWQ, MLX5, trace.VerbPostRecv, "offsetof(struct ibv_wq, post_recv)", "offsetof(struct ibv_wq, post_recv)"},
	} {
		pointers, verb := Functions(test.object, test.id, data)
		got := []int{offsetOf(pointers[0]), offsetOf(pointers[len(pointers)-1])}
		if want := evaluate(t, "64.0", test.first, test.last); verb != test.verb || !slices.Equal(got, want) {
			t.Errorf("%s %s: %s at %d, want %s at %d", test.id, test.object, verb, got, test.verb, want)
		}
	}
	if pointers, _ := Functions(trace.ObjectQP, MTHCA, data); pointers != nil {
		t.Errorf("an mthca QP has no room for functions, but gives %#x", pointers)
	}
	if got, want := []int{qpBytes, srqBytes}, evaluate(t, "", "sizeof(struct ibv_qp)", "sizeof(struct ibv_srq)"); !slices.Equal(got, want) {
		t.Errorf("sizes are %d, want %d", got, want)
	}
}

func TestContextFunctionsAreWhereTheHeadersSay(t *testing.T) {
	const (
		compat = `alloc_pd dealloc_pd reg_mr rereg_mr dereg_mr create_cq resize_cq destroy_cq create_srq modify_srq destroy_srq
			create_qp modify_qp destroy_qp create_ah destroy_ah`
		// Those of rdma-core 44.
		extended = `close_xrcd open_xrcd create_srq_ex create_qp_ex open_qp ibv_create_flow ibv_destroy_flow create_cq_ex create_wq
			modify_wq destroy_wq create_rwq_ind_table destroy_rwq_ind_table modify_cq alloc_td dealloc_td alloc_parent_domain
			modify_qp_rate_limit create_flow_action_esp destroy_flow_action modify_flow_action_esp free_dm alloc_dm reg_dm_mr
			destroy_counters create_counters alloc_null_mr`
	)
	verbs := map[string]trace.Verb{
		"context.ops.post_send": trace.VerbPostSend, "context.ops.post_recv": trace.VerbPostRecv,
		"context.ops.post_srq_recv": trace.VerbPostSRQRecv, "context.ops.poll_cq": trace.VerbPollCQ,
	}
	for version, added := range map[string]string{"": "", "64.0": " alloc_dmah dealloc_dmah reg_mr_ex alloc_buf free_buf"} {
		names := strings.Fields(extended + added + " context.ops.alloc_mw context.ops.dealloc_mw")
		for name := range strings.FieldsSeq(compat) {
			names = append(names, "context.ops._compat_"+name)
		}
		for name := range verbs {
			names = append(names, name)
		}
		var expressions []string
		for _, name := range append(names, "sz", "context.abi_compat") {
			expressions = append(expressions, fmt.Sprintf("%d + offsetof(struct verbs_context, %s) - offsetof(struct verbs_context, context)", ContextOffset, name))
		}
		at := evaluate(t, version, append(expressions, "sizeof(struct verbs_context)")...)
		sizeAt, compatAt, size := at[len(names)], at[len(names)+1], at[len(names)+2]

		data, offsetOf := numbered(1024)
		binary.LittleEndian.PutUint64(data[sizeAt:], uint64(size))
		binary.LittleEndian.PutUint64(data[compatAt:], ^uint64(0))
		got := map[int]trace.Verb{}
		for _, f := range ContextFunctions(data) {
			got[offsetOf(f.Address)] = f.Verb
		}
		for i, name := range names {
			if verb, ok := got[at[i]]; !ok || verb != verbs[name] {
				t.Errorf("rdma-core %q: %s is found: %t, as verb %q", version, name, ok, verb)
			}
			delete(got, at[i])
		}
		if len(got) > 0 {
			t.Errorf("rdma-core %q: other words count as functions, by offset: %v", version, got)
		}
	}
}
