package output

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"qtrace/internal/layout"
	"qtrace/report"
)

// An owner tells a process from those of other traces in a merged report.
type owner struct {
	host      string
	rank, pid int
}

func ownerOf(b *report.Buffer) owner { return owner{b.Host, b.Rank, b.PID} }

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
func owners(r *report.Report) map[owner][]*report.Buffer {
	buffers := map[owner][]*report.Buffer{}
	for i := range r.Buffers {
		b := &r.Buffers[i]
		buffers[ownerOf(b)] = append(buffers[ownerOf(b)], b)
	}
	return buffers
}

func bufferName(b *report.Buffer) string {
	if b.Folded > 0 {
		return joinKnown(" ", layout.Count(b.Folded), "ended", b.Device, b.Kind.String())
	}
	return b.String()
}

// sizeOf is the most that b came to at once, which for a folded entry is less than its Bytes.
func sizeOf(b *report.Buffer) uint64 { return report.PeakBytes([]*report.Buffer{b}) }

// worseInDatapath puts queues that faulted in the data path first. A registration
// is the application's own data, whose faults matter less.
func worseInDatapath(a, b *report.Buffer) int {
	onQueue := func(b *report.Buffer) uint64 {
		if b.Kind.IsQueue() {
			return b.DatapathFaults()
		}
		return 0
	}
	return cmp.Or(cmp.Compare(onQueue(b), onQueue(a)), cmp.Compare(b.DatapathFaults(), a.DatapathFaults()),
		cmp.Compare(b.Faults.Datapath, a.Faults.Datapath), cmp.Compare(b.Stall, a.Stall))
}

// worseBuffer goes by the data path, and then by what a buffer cost to set up.
func worseBuffer(a, b *report.Buffer) int {
	return cmp.Or(worseInDatapath(a, b), cmp.Compare(earlyFaults(b), earlyFaults(a)), cmp.Compare(earlyTime(b), earlyTime(a)), cmp.Compare(a.Kind, b.Kind))
}

// earlyFaults counts those before the data path, and earlyTime is the time that they took.
func earlyFaults(b *report.Buffer) uint64 { return b.Faults.Populate + b.Faults.Pin + b.Faults.Setup }

func earlyTime(b *report.Buffer) time.Duration { return b.PopulateTime + b.PinTime + b.SetupTime }

// worstBuffers takes n from buffers, which are sorted worst first. So that many
// small faults in the data path hide no large cost of another sort, the buffer
// that leads by each other measure is added.
func worstBuffers(buffers []*report.Buffer, n int) (shown, rest []*report.Buffer) {
	if len(buffers) <= n {
		return buffers, nil
	}
	leaders := []*report.Buffer{
		slices.MaxFunc(buffers, func(a, b *report.Buffer) int { return cmp.Compare(a.Stall, b.Stall) }),
		slices.MaxFunc(buffers, func(a, b *report.Buffer) int { return cmp.Compare(earlyFaults(a), earlyFaults(b)) }),
		slices.MaxFunc(buffers, func(a, b *report.Buffer) int { return cmp.Compare(earlyTime(a), earlyTime(b)) }),
	}
	for i, b := range buffers {
		if i < n || slices.Contains(leaders, b) {
			shown = append(shown, b)
		} else {
			rest = append(rest, b)
		}
	}
	return shown, rest
}
