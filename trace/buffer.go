package trace

// BufferID identifies a buffer within a stream. Ids start at 1 and are never
// used again.
type BufferID uint64

// Buffer names a range and says that it is ready. Its filling, populating,
// advice and pinning all came earlier in the stream.
//
// Buffers may overlap. A program's announcement and the kernel's object can
// both name one ring, and many doorbell records share a page.
type Buffer struct {
	Header
	Range
	ID      BufferID
	Kind    Kind
	Object  Object
	Number  uint32 // of the object, as `rdma res` shows it
	Device  string
	Name    string // what the program announced
	Source  Source
	Backing Backing
	// Replaces is an earlier registration that turned out to be only this
	// ring's memory, as on mthca and irdma. Several rings may replace one.
	// It gets no Release.
	Replaces BufferID
	Found    bool   // it was there before the trace
	DontFork bool   // announced as DONTFORK
	Stack    *Stack // of its creation
}

// Release ends a buffer. The DOFORK advice and the unmapping that go with it
// come afterwards.
type Release struct {
	Header
	ID    BufferID
	Stack *Stack
}

// Residency is the state of a buffer's pages. It is read for every live buffer
// when the trace ends, and soon after a buffer is named if it lasts that long.
type Residency struct {
	Header
	ID       BufferID
	Pages    uint64
	Resident uint64
	Cold     uint64 // will fault on the next write: absent or write-protected
	Huge     uint64 // of Resident, those that are part of a huge page
	Node     int    // NUMA node of the first resident page; -1 if unknown
	Final    bool   // read at the end of the trace
}
