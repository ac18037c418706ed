package output

import (
	"fmt"

	"qtrace/analysis"
	"qtrace/trace"
)

// controlName names the slice of a control call, as in "register mr (failed)".
func controlName(e *trace.Control) string {
	return joinKnown(" ", e.Action.String(), e.Object.String(), when(e.Errno != 0, "(failed)"), when(e.Unfinished, "(unfinished)"))
}

// countPinned appends a value to the process's counter of pinned bytes, if the event changes it.
func (p *perfettoEvents) countPinned(b []byte, event trace.Event) []byte {
	var bytes uint64
	switch e := event.(type) {
	case *trace.Pin:
		bytes = e.PinnedBytes
	case *trace.Unpin:
		bytes = e.PinnedBytes
	case *trace.Usage:
		bytes = e.PinnedBytes
	case *trace.Exec, *trace.Exit:
	default:
		return b
	}
	pid := event.Head().PID
	if bytes == p.pinned[pid] {
		return b
	}
	if p.pinned[pid] = bytes; bytes == 0 {
		delete(p.pinned, pid)
	}
	return fmt.Appendf(p.open(b, 'C', "pinned", "pinned", pid, 0), `,"args":{"bytes":%d}}`, bytes)
}

// deviceFault appends a slice of the process, since a device's faults run beside its threads and beside each other.
func (p *perfettoEvents) deviceFault(b []byte, e *trace.DeviceFault, about analysis.Attribution, category string) []byte {
	name := "device fault"
	if e.Prefetch {
		name = "prefetch"
	}
	if about.Buffer != nil {
		name += " " + about.Buffer.String()
	}
	p.deviceFaults++
	id := fmt.Sprintf(`,"id2":{"local":"d%d"}`, p.deviceFaults)
	p.now = max(e.Time-e.Duration, p.origin.Sub(p.start.Wall))
	b = p.args(append(p.open(b, 'b', category, name, e.PID, 0), id...), category)
	p.now = e.Time
	return append(append(p.open(b, 'e', category, name, e.PID, 0), id...), '}')
}
