package driver

// OnDemandPaths lead from a struct ib_umem_odp. Each is absent if it does not resolve.
type OnDemandPaths struct {
	Owner, Mm, DriverID, PageShift Path // Owner is the struct pid of its process
	// List is an array with a word for each page. The device holds the page if that has a bit of Held.
	List Path
	Held uint64
	// Parent is the umem of the implicit registration that this one is a part of. It holds only for a driver that has those.
	Parent Path
}

// Known reports whether a device's faults can be tied to their process.
func (p *OnDemandPaths) Known() bool { return p.Owner.Steps != 0 && p.Mm.Steps != 0 }

func (t *Types) onDemand() OnDemandPaths {
	const pfnValid = 1 << 63 // HMM_PFN_VALID
	path := func(own *module, expression string) Path {
		found, _ := resolver{t, own}.resolve("ib_umem_odp", expression) // a path that fails is absent
		return found.path
	}
	p := OnDemandPaths{
		Owner: path(nil, "tgid"), Mm: path(nil, "umem.owning_mm"), DriverID: path(nil, "umem.ibdev.ops.driver_id"),
		PageShift: path(nil, "page_shift"), List: path(nil, "map.pfn_list"), Held: pfnValid,
	}
	// Before Linux 6.16 a frame stays in pfn_list after it has been taken back.
	if p.List.Steps == 0 {
		p.List, p.Held = path(nil, "dma_list"), ^uint64(0)
	}
	for _, d := range drivers {
		if d.implicitParent == "" {
			continue
		}
		if modules, err := t.modulesDefining(d.marker); err == nil && len(modules) > 0 {
			p.Parent = path(modules[0], d.implicitParent)
		}
	}
	return p
}
