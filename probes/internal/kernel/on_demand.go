package kernel

import (
	"qtrace/probes/internal/driver"
	"qtrace/trace"
)

const groupOnDemand = "rdma-on-demand"

func onDemandPathsOf(p *driver.OnDemandPaths) bpfOdpPaths {
	if !p.Known() {
		return bpfOdpPaths{}
	}
	return bpfOdpPaths{
		Owner: pathOf(p.Owner), Mm: pathOf(p.Mm), Driver: pathOf(p.DriverID), PageShift: pathOf(p.PageShift),
		List: pathOf(p.List), Held: p.Held, Parent: pathOf(p.Parent),
	}
}

// SeesDeviceFaults reports whether each fault of a device on on-demand memory gets a record.
func (k *Kernel) SeesDeviceFaults() bool {
	return k.core.OnDemand.Known() && k.Mechanism(groupOnDemand) != trace.MechanismAuto
}
