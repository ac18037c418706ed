package decode_test

import (
	"fmt"
	"testing"
	"unsafe"

	"qtrace/probes/internal/capture"
	"qtrace/probes/internal/decode"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func TestACallWhoseEndMayBeLostIsNotUnfinished(t *testing.T) {
	const registerMR = 9
	begin := kernel.Control{Command: registerMR}
	begin.Head = kernel.Head{Type: kernel.RecordControl, Pid: 7, Tid: 7, Size: uint16(unsafe.Sizeof(begin))}
	for lost, want := range map[bool]int{false: 1, true: 0} {
		var events []trace.Event
		d := decode.New(&capture.Machine{Run: capture.Load(t, "lap")}, func(event trace.Event) { events = append(events, event) })
		d.LostRecords = func() bool { return lost }
		d.Decode(unsafe.Slice((*byte)(unsafe.Pointer(&begin)), unsafe.Sizeof(begin)))
		d.EndControls()
		equal(t, fmt.Sprint("unfinished calls, with records lost: ", lost), want, len(capture.Only[*trace.Control](events)))
	}
}
