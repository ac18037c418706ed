package output

import (
	"cmp"
	"strconv"

	"qtrace/analysis"
	"qtrace/internal/layout"
)

// An owner tells a process from those of other traces in a merged report.
type owner struct {
	host      string
	rank, pid int
}

func ownerOf(b *analysis.Buffer) owner { return owner{b.Host, b.Rank, b.PID} }

func (o owner) label(merged bool) string {
	switch {
	case merged && o.rank >= 0:
		return "rank " + strconv.Itoa(o.rank)
	case merged:
		return o.host + " " + strconv.Itoa(o.pid)
	}
	return when(o.pid != 0, "pid "+strconv.Itoa(o.pid))
}

// owners returns the buffers of each process that has some.
func owners(r *analysis.Report) map[owner][]*analysis.Buffer {
	buffers := map[owner][]*analysis.Buffer{}
	for i := range r.Buffers {
		b := &r.Buffers[i]
		buffers[ownerOf(b)] = append(buffers[ownerOf(b)], b)
	}
	return buffers
}

func bufferName(b *analysis.Buffer) string {
	if b.Folded > 0 {
		return joinKnown(" ", layout.Count(b.Folded), "ended", b.Device, b.Kind.String())
	}
	return b.String()
}

// worseBuffer puts queues that faulted in the data path first. A registration
// is the application's own data, whose faults matter less.
func worseBuffer(a, b *analysis.Buffer) int {
	onQueue := func(b *analysis.Buffer) uint64 {
		if b.Kind.IsQueue() {
			return b.Faults.Datapath
		}
		return 0
	}
	return cmp.Or(cmp.Compare(onQueue(b), onQueue(a)), cmp.Compare(b.Faults.Datapath, a.Faults.Datapath),
		cmp.Compare(b.Stall, a.Stall), cmp.Compare(a.Kind, b.Kind))
}
