package snapshot

import "qtrace/trace"

// A role says what becomes of an event when it leaves the window.
type role uint8

// In the order in which a state that is too large gives them up.
const (
	// unknown is a type that this file lacks. It is kept as long as its address space is, since it may be state.
	unknown role = iota
	// memory is what is mapped, advised and pinned, and other details of an address space.
	memory
	// object is a buffer or an RDMA object, or its end.
	object
	// identity is the start, the exec or the exit of a process.
	identity
	// session holds for the whole trace.
	session
	// moment changes nothing that a later window's report depends on, and is dropped.
	moment
)

// roleOf must know every type of event. [compact] has the rule by which each that is not a moment is outdated.
func roleOf(event trace.Event) role {
	switch event.(type) {
	case *trace.Start, *trace.Warming, *trace.Device, *trace.Library, *trace.Loss, *trace.Notice:
		return session
	case *trace.Process, *trace.Exec, *trace.Exit:
		return identity
	case *trace.Buffer, *trace.Release, *trace.Control, *trace.Holding:
		return object
	case *trace.Map, *trace.Unmap, *trace.Move, *trace.Remap, *trace.Advise, *trace.Populate, *trace.Pin, *trace.Unpin, *trace.PinCheck,
		*trace.Residency, *trace.Warm, *trace.Thread, *trace.Usage, *trace.Signal,
		*trace.Fault: // only the last on each buffer, which outdates its residency
		return memory
	case *trace.Tally, *trace.AdviceTally, *trace.Flood, *trace.Wait, *trace.MapFailure, *trace.Operation, *trace.DeviceFault, *trace.Invalidation,
		*trace.Refusal, *trace.Snapshot, *trace.Stop:
		return moment
	}
	return unknown
}
