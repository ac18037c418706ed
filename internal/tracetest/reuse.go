package tracetest

import (
	"slices"

	"qtrace/trace"
)

// Reuse returns a trace, without its end, in which a registered range is unmapped,
// mapped again and written. Its finding is decided some events after its cause.
func Reuse() []trace.Event {
	lap := Lap{Faults: 3}
	h, memory := lap.at(lap.Faults), trace.Range{Start: 1 << 30, End: 1<<30 + 16*PageSize}
	return slices.Concat([]trace.Event{lap.Start()}, lap.Create(), []trace.Event{
		&trace.Map{Header: h, Range: memory, Name: "[anon]"},
		&trace.Pin{Header: h, Range: memory, Faults: 16, Writable: true},
		&trace.Buffer{Header: h, Range: memory, ID: 1, Kind: trace.KindMR, Object: trace.ObjectMR, Number: 5, Device: "soft0", Backing: trace.BackingPinned},
		&trace.Unmap{Header: h, Range: memory, Call: trace.CallMunmap},
		&trace.Map{Header: h, Range: memory, Name: "[anon]"},
		&trace.Fault{Header: h, Address: memory.Start, Cause: trace.CauseFirstTouch, Mapping: "[anon]"},
		&trace.Fault{Header: h, Address: ring.Start, Cause: trace.CauseWriteProtect, Verb: trace.VerbPostSend},
		&trace.Release{Header: h, ID: 1},
	})
}
