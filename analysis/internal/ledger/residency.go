package ledger

import (
	"fmt"

	"qtrace/report"
	"qtrace/trace"
)

// A Residency is the last known state of a buffer's pages.
type Residency struct {
	Pages, Resident, Cold, huge uint64
	node                        int32
	Outdated                    bool // the buffer has faulted since
}

func (r *Residency) outdate() {
	if r != nil {
		r.Outdated = true
	}
}

func (l *Ledger) addResidency(e *trace.Residency) *Buffer {
	b := l.byID[e.ID]
	if b != nil {
		b.Residency = &Residency{Pages: e.Pages, Resident: e.Resident, Cold: e.Cold, huge: e.Huge, node: int32(e.Node)}
	}
	return b
}

func (l *Ledger) describeResidency(b *Buffer) *report.Residency {
	r := b.Residency
	if r == nil {
		return nil
	}
	described := &report.Residency{
		Pages: r.Pages, Resident: r.Resident, ResidentBytes: min(b.Bytes(), r.Resident*l.PageSize),
		Cold: r.Cold, Huge: r.huge, Node: int(r.node), DeviceNode: l.Session.Device(b.ID.Device).Node,
	}
	if described.Node >= 0 && described.DeviceNode >= 0 && described.Node != described.DeviceNode && b.IsOwnMemory() {
		described.Note = fmt.Sprintf("its pages are on node %d and %s is on node %d; allocate it from a CPU of that node, or run under numactl --membind=%[3]d",
			described.Node, b.ID.Device, described.DeviceNode)
	}
	return described
}
