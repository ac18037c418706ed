package analysis

import (
	"fmt"

	"qtrace/trace"
)

// A reading is the last known state of a buffer's pages.
type reading struct {
	pages, resident, cold, huge uint64
	node                        int32
	outdated                    bool // the buffer has faulted since
}

func (r *reading) outdate() {
	if r != nil {
		r.outdated = true
	}
}

func (a *Analyzer) addResidency(e *trace.Residency) *buffer {
	b := a.byID[e.ID]
	if b != nil {
		b.residency = &reading{pages: e.Pages, resident: e.Resident, cold: e.Cold, huge: e.Huge, node: int32(e.Node)}
	}
	return b
}

func (a *Analyzer) describeResidency(b *buffer) *Residency {
	r := b.residency
	if r == nil {
		return nil
	}
	described := &Residency{
		Pages: r.pages, Resident: r.resident, ResidentBytes: min(b.Bytes(), r.resident*a.pageSize),
		Cold: r.cold, Huge: r.huge, Node: int(r.node), DeviceNode: a.session.device(b.id.Device).Node,
	}
	if described.Node >= 0 && described.DeviceNode >= 0 && described.Node != described.DeviceNode && b.isOwnMemory() {
		described.Note = fmt.Sprintf("its pages are on node %d and %s is on node %d; allocate it from a CPU of that node, or run under numactl --membind=%[3]d",
			described.Node, b.id.Device, described.DeviceNode)
	}
	return described
}
