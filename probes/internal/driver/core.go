package driver

import (
	"errors"
	"fmt"
	"strings"
)

// ErrNoRDMA says that the kernel has no RDMA core at present, so no object can exist.
var ErrNoRDMA = errors.New("no RDMA module is loaded")

// Core is where the RDMA core keeps what every driver's objects have.
type Core struct {
	// From a struct ib_uobject. Device is the ib_device.
	Type, Object, UserHandle, Handle, File, Device, DriverID Path
	// From a struct ib_uverbs_file.
	FileDevice, FileDriverID Path
	// From a struct uverbs_attr_bundle.
	AttrsFile, AttrsRequest Path

	// From a struct ib_umem, and absent if they do not resolve. UmemList is the first scatterlist.
	UmemAddress, UmemLength, UmemList Path

	OnDemand OnDemandPaths
	Limits   LimitPaths

	// Offsets of members. None comes first in its struct, so 0 means absent.
	DeviceName  uint32 // ib_device.name
	FileObjects uint32 // ib_uverbs_file.uobjects
	ObjectList  uint32 // ib_uobject.list
	FileIDR     uint32 // ib_uverbs_file.idr
}

// Core resolves the core's fields. If some are missing it returns the rest,
// and an error that names them.
func (t *Types) Core() (Core, error) {
	if t.absent {
		return Core{}, ErrNoRDMA
	}
	r := resolver{types: t}
	var missing []string
	var cause error
	note := func(root, expression string, err error) {
		if err != nil {
			missing = append(missing, root+"."+expression)
			if cause == nil {
				cause = errors.Unwrap(err)
			}
		}
	}
	path := func(root, expression string) Path {
		found, err := r.resolve(root, expression)
		note(root, expression, err)
		return found.path
	}
	offset := func(root, member string) uint32 {
		found, err := r.offsetOf(root, member)
		note(root, member, err)
		return found
	}

	optional := func(root string, alternatives ...string) Path {
		for _, expression := range alternatives {
			if found, err := r.resolve(root, expression); err == nil {
				return found.path
			}
		}
		return Path{}
	}

	c := Core{
		Type:         path("ib_uobject", "uapi_object.id"),
		Object:       path("ib_uobject", "object"),
		UserHandle:   path("ib_uobject", "user_handle"),
		Handle:       path("ib_uobject", "id"),
		File:         path("ib_uobject", "ufile"),
		Device:       path("ib_uobject", "context.device"),
		DriverID:     path("ib_uobject", "context.device.ops.driver_id"),
		FileDevice:   path("ib_uverbs_file", "device.ib_dev"),
		FileDriverID: path("ib_uverbs_file", "device.ib_dev.ops.driver_id"),
		AttrsFile:    path("uverbs_attr_bundle", "ufile"),
		AttrsRequest: path("uverbs_attr_bundle", "ucore.inbuf"),
		UmemAddress:  optional("ib_umem", "address"),
		UmemLength:   optional("ib_umem", "length"),
		UmemList:     optional("ib_umem", "sgt_append.sgt.sgl", "sg_head.sgl"),
		OnDemand:     t.onDemand(),
		Limits:       t.limits(),
		DeviceName:   offset("ib_device", "name"),
		FileObjects:  offset("ib_uverbs_file", "uobjects"),
		ObjectList:   offset("ib_uobject", "list"),
		FileIDR:      offset("ib_uverbs_file", "idr"),
	}
	if cause != nil {
		return c, fmt.Errorf("cannot find %s (%w); give the BTF of ib_core and ib_uverbs with --btf DIR", strings.Join(missing, ", "), cause)
	}
	return c, nil
}
