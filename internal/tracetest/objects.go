package tracetest

import (
	"time"

	"qtrace/trace"
)

// Register returns the events of the lap's nth registration: 1 MiB, made in site in a millisecond, n seconds into the trace.
func (l Lap) Register(n int, site string, backing trace.Backing) []trace.Event {
	h, id := l.at(1000*n), uint64(l.at(0).PID)<<32+uint64(n)
	memory := trace.Range{Start: 1<<32 + uint64(n)<<20, End: 1<<32 + uint64(n+1)<<20}
	stack := &trace.Stack{Frames: []trace.Frame{{Function: "ioctl"}, {Function: site}, {Function: "main"}}, Site: 1}
	call := &trace.Control{
		Header: h, Range: memory, Object: trace.ObjectMR, ID: trace.ObjectID(id), Device: l.Device, Buffer: trace.BufferID(id), Duration: time.Millisecond, Stack: stack,
	}
	if backing == trace.BackingPinned {
		call.HeldBytes, call.PinnedBytes = memory.Bytes(), uint64(n)*memory.Bytes()
	}
	return []trace.Event{&trace.Buffer{
		Header: h, Range: memory, ID: call.Buffer, Kind: trace.KindMR, Object: trace.ObjectMR, Number: uint32(n), Device: l.Device,
		Backing: backing, DeviceWatched: backing == trace.BackingOnDemand, Stack: stack,
	}, call}
}

// DeviceFault is one of 50 µs on the lap's nth registration.
func (l Lap) DeviceFault(n int) *trace.DeviceFault {
	b, _ := l.Register(n, "", trace.BackingOnDemand)[0].(*trace.Buffer)
	return &trace.DeviceFault{Header: b.Header, Range: trace.Range{Start: b.Start, End: b.Start + PageSize}, ID: b.ID, Duration: 50 * time.Microsecond}
}
