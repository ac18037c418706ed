package driver

import (
	"encoding/binary"
	"testing"

	"qtrace/trace"
)

func TestCommandsAreAsTheHeadersSay(t *testing.T) {
	const handle, address, bytes, access = 7, 0x7f0000001234, 5000, trace.AccessLocalWrite | trace.AccessOnDemand
	registration := map[string]uint64{"start": address, "length": bytes, "access_flags": uint64(access)}
	cases := []struct {
		command, layout string
		fields          map[string]uint64
		want            Control
	}{
		{"CMD_REG_MR", "reg_mr", registration, Control{
			Action: trace.ActionRegister, Object: trace.ObjectMR, Address: address, Bytes: bytes, Access: access, HasRange: true, HasAccess: true,
		}},
		{"CMD_REREG_MR", "rereg_mr", map[string]uint64{"mr_handle": handle, "flags": 4, "access_flags": uint64(access)}, Control{
			Action: trace.ActionReregister, Object: trace.ObjectMR, Handle: handle, Access: access, HasAccess: true,
		}},
		{"CMD_REREG_MR", "rereg_mr", map[string]uint64{"flags": 1, "start": address, "length": bytes}, Control{
			Action: trace.ActionReregister, Object: trace.ObjectMR, Address: address, Bytes: bytes, HasRange: true,
		}},
		{"CMD_DEREG_MR", "dereg_mr", map[string]uint64{"mr_handle": handle}, Control{Action: trace.ActionDeregister, Object: trace.ObjectMR, Handle: handle}},
		{"CMD_CREATE_CQ", "", nil, Control{Action: trace.ActionCreate, Object: trace.ObjectCQ}},
		{"CMD_RESIZE_CQ", "resize_cq", map[string]uint64{"cq_handle": handle}, Control{Action: trace.ActionModify, Object: trace.ObjectCQ, Handle: handle}},
		{"EX_CMD_MODIFY_CQ", "ex_modify_cq", map[string]uint64{"cq_handle": handle}, Control{Action: trace.ActionModify, Object: trace.ObjectCQ, Handle: handle}},
		{"CMD_DESTROY_CQ", "destroy_cq", map[string]uint64{"cq_handle": handle}, Control{Action: trace.ActionDestroy, Object: trace.ObjectCQ, Handle: handle}},
		{"CMD_CREATE_QP", "", nil, Control{Action: trace.ActionCreate, Object: trace.ObjectQP}},
		{"CMD_OPEN_QP", "", nil, Control{Action: trace.ActionCreate, Object: trace.ObjectQP}},
		{"CMD_MODIFY_QP", "modify_qp", map[string]uint64{"qp_handle": handle}, Control{Action: trace.ActionModify, Object: trace.ObjectQP, Handle: handle}},
		{"CMD_DESTROY_QP", "destroy_qp", map[string]uint64{"qp_handle": handle}, Control{Action: trace.ActionDestroy, Object: trace.ObjectQP, Handle: handle}},
		{"CMD_CREATE_SRQ", "", nil, Control{Action: trace.ActionCreate, Object: trace.ObjectSRQ}},
		{"CMD_CREATE_XSRQ", "", nil, Control{Action: trace.ActionCreate, Object: trace.ObjectSRQ}},
		{"CMD_MODIFY_SRQ", "modify_srq", map[string]uint64{"srq_handle": handle}, Control{Action: trace.ActionModify, Object: trace.ObjectSRQ, Handle: handle}},
		{"CMD_DESTROY_SRQ", "destroy_srq", map[string]uint64{"srq_handle": handle}, Control{Action: trace.ActionDestroy, Object: trace.ObjectSRQ, Handle: handle}},
		{"EX_CMD_CREATE_WQ", "", nil, Control{Action: trace.ActionCreate, Object: trace.ObjectWQ}},
		{"EX_CMD_MODIFY_WQ", "ex_modify_wq", map[string]uint64{"wq_handle": handle}, Control{Action: trace.ActionModify, Object: trace.ObjectWQ, Handle: handle}},
		{"EX_CMD_DESTROY_WQ", "ex_destroy_wq", map[string]uint64{"wq_handle": handle}, Control{Action: trace.ActionDestroy, Object: trace.ObjectWQ, Handle: handle}},
	}
	var expressions []string
	for _, c := range cases {
		expressions = append(expressions, "IB_USER_VERBS_"+c.command)
		for field := range c.fields {
			expressions = append(expressions, "offsetof(struct ib_uverbs_"+c.layout+", "+field+")")
		}
	}
	value := valuesOf(t, append(expressions, "IB_USER_VERBS_CMD_POST_SEND"))
	for _, c := range cases {
		data := make([]byte, 72)
		for field, content := range c.fields {
			at := value["offsetof(struct ib_uverbs_"+c.layout+", "+field+")"]
			binary.LittleEndian.PutUint64(data[at:], binary.LittleEndian.Uint64(data[at:])|content)
		}
		if got, ok := ParseControl(ControlRequest{Command: uint32(value["IB_USER_VERBS_"+c.command]), Data: data}); !ok || got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.command, got, c.want)
		}
	}
	if _, ok := ParseControl(ControlRequest{Command: uint32(value["IB_USER_VERBS_CMD_POST_SEND"])}); ok {
		t.Error("post_send is taken for a control call")
	}
}

func TestMethodsAreAsTheHeadersSay(t *testing.T) {
	const dmabuf, umem = "UVERBS_ATTR_REG_DMABUF_MR_", "MLX5_IB_ATTR_DEVX_UMEM_REG_"
	registered := Control{Action: trace.ActionRegister, Object: trace.ObjectMR, Address: 64, Bytes: 100, Access: 1, HasRange: true, HasAccess: true, DMABuf: true}
	cases := []struct {
		kind       ObjectType
		method     string
		attributes map[string]uint64
		want       Control
	}{
		{TypeCQ, "UVERBS_METHOD_CQ_CREATE", nil, Control{Action: trace.ActionCreate, Object: trace.ObjectCQ}},
		{TypeWQ, "UVERBS_METHOD_WQ_DESTROY", map[string]uint64{"UVERBS_ATTR_DESTROY_WQ_HANDLE": 7}, Control{Action: trace.ActionDestroy, Object: trace.ObjectWQ, Handle: 7}},
		{TypeMR, "UVERBS_METHOD_MR_DESTROY", map[string]uint64{"UVERBS_ATTR_DESTROY_MR_HANDLE": 7}, Control{Action: trace.ActionDeregister, Object: trace.ObjectMR, Handle: 7}},
		{TypeMR, "UVERBS_METHOD_DM_MR_REG", map[string]uint64{"UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS": 1}, Control{
			Action: trace.ActionRegister, Object: trace.ObjectMR, Access: 1, HasAccess: true,
		}},
		{TypeMR, "UVERBS_METHOD_REG_DMABUF_MR", map[string]uint64{dmabuf + "OFFSET": 64, dmabuf + "LENGTH": 100, dmabuf + "FD": 9, dmabuf + "ACCESS_FLAGS": 1}, registered},
		{TypeDEVXUmem, "MLX5_IB_METHOD_DEVX_UMEM_REG", map[string]uint64{umem + "ADDR": 64, umem + "LEN": 100, umem + "DMABUF_FD": 9, umem + "ACCESS": 1}, Control{
			Action: trace.ActionRegister, Object: trace.ObjectDEVX, Address: 64, Bytes: 100, Access: 1, HasRange: true, HasAccess: true, DMABuf: true,
		}},
		{TypeDEVXObject, "MLX5_IB_METHOD_DEVX_OBJ_MODIFY", map[string]uint64{"MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE": 7}, Control{Action: trace.ActionModify, Handle: 7}},
	}
	var expressions []string
	for _, c := range cases {
		expressions = append(expressions, c.method)
		for name := range c.attributes {
			expressions = append(expressions, name)
		}
	}
	value := valuesOf(t, expressions)
	for _, c := range cases {
		byID := map[uint16]uint64{}
		for name, content := range c.attributes {
			byID[uint16(value[name])] = content
		}
		got, ok := ParseControl(ControlRequest{Command: NoCommand, Type: c.kind, Method: uint16(value[c.method]), Attribute: func(id uint16) (uint64, bool) {
			content, ok := byID[id]
			return content, ok
		}})
		if !ok || got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.method, got, c.want)
		}
	}
}

func valuesOf(t *testing.T, expressions []string) map[string]int {
	t.Helper()
	values := map[string]int{}
	for i, value := range evaluate(t, "", expressions...) {
		values[expressions[i]] = value
	}
	return values
}
