package driver

import "qtrace/trace"

// DeviceLimits are the members of struct ib_device_attr that can make the device refuse an object.
var DeviceLimits = [...]DeviceLimit{
	{"max_mr_size", trace.ObjectMR, nil},
	{"max_cqe", trace.ObjectCQ, []int{0}},
	{"max_qp_wr", trace.ObjectQP, []int{0, 1}},
	{"max_send_sge", trace.ObjectQP, []int{2}},
	{"max_recv_sge", trace.ObjectQP, []int{3}},
	{"max_srq_wr", trace.ObjectSRQ, []int{0}},
	{"max_srq_sge", trace.ObjectSRQ, []int{1}},
}

// DeviceLimit is a limit on the size of one type of object.
type DeviceLimit struct {
	Name   string
	Object trace.Object
	// Sizes are the indexes, in refusal_record.sizes, of what it limits. With none it limits a registration's bytes.
	Sizes []int
}

// LimitPaths lead from a struct ib_uverbs_file. Each is absent if it does not resolve.
type LimitPaths struct {
	Most         [len(DeviceLimits)]Path
	CgroupDevice uint32 // the offset of ib_device.cg_device
}

func (t *Types) limits() (p LimitPaths) {
	r := resolver{types: t}
	for i, limit := range DeviceLimits {
		found, _ := r.resolve("ib_uverbs_file", "device.ib_dev.attrs."+limit.Name) // a path that fails is absent
		p.Most[i] = found.path
	}
	p.CgroupDevice, _ = r.offsetOf("ib_device", "cg_device") // a kernel may lack the controller
	return p
}
