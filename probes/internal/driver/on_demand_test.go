package driver

import (
	"slices"
	"testing"
)

// The structs are linked as implicit_get_child_mr and ib_umem_odp_alloc_child leave them.
func (b *build) checkOnDemand(t *testing.T) {
	const pid, pages = 0xffff8883_00000000, 0xffff8884_00000000
	types := b.types(t)
	k := newKernelMemory(t, types)
	core, err := types.Core()
	check(t, err)
	device := k.add("ib_device", members{"ops.driver_id": uint64(MLX5), "attrs.max_cqe": 4194303})
	umemOf := func(mr uint64) uint64 {
		values := members{"umem.ibdev": device, "umem.owning_mm": owner, "tgid": pid, "page_shift": 12, "private": mr, "dma_list": pages}
		if k.has("ib_umem_odp", "map") {
			delete(values, "dma_list")
			values["map.pfn_list"] = pages
		}
		return k.add("ib_umem_odp", values)
	}
	root := umemOf(0)
	part := umemOf(k.add("mlx5_ib_mr", members{"parent": k.add("mlx5_ib_mr", members{"umem": root})}))
	explicit := umemOf(k.add("mlx5_ib_mr", members{}))

	p := core.OnDemand
	paths := &Table{Paths: []Path{p.Owner, p.Mm, p.DriverID, p.PageShift, p.List, p.Parent}}
	for umem, parent := range map[uint64]uint64{part: root, explicit: 0} {
		if got, want := k.walk(paths, umem), []uint64{pid, owner, uint64(MLX5), 12, pages, parent}; !slices.Equal(got, want) {
			t.Errorf("the paths give %#x, want %#x", got, want)
		}
	}

	file := k.add("ib_uverbs_file", members{"device": k.add("ib_uverbs_device", members{"ib_dev": device})})
	limits := k.walk(&Table{Paths: core.Limits.Most[:]}, file)
	for i, limit := range DeviceLimits {
		if core.Limits.Most[i].Steps == 0 || (limits[i] == 4194303) != (limit.Name == "max_cqe") {
			t.Errorf("%s is %d, by the path %v", limit.Name, limits[i], core.Limits.Most[i])
		}
	}
}

func TestPathsOfOnDemandMemoryAndDeviceLimits(t *testing.T) {
	for _, b := range builds {
		t.Run(b.String(), b.checkOnDemand)
	}
}

func TestWideOnDemandPathsOfTheOldestKernel(t *testing.T) { oldest.checkOnDemand(t) }
