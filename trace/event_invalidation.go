package trace

import (
	"qtrace/internal/enum"
	"qtrace/internal/fields"
)

// Invalidation says that the kernel took pages of an on-demand registration back
// from the device, which will fault on them again. A range in which the device
// had no page has no event, nor has the end of the registration or of its process.
type Invalidation struct {
	Header // TID is 0 unless a thread of the owner caused it
	Range
	ID     BufferID // 0 if the registration is not known
	Cause  InvalidationCause
	Call   Call   // with [InvalidatedByCall]; none for a call that is no memory call, such as ftruncate
	Advice Advice // of a madvise call
	Task   string // with [InvalidatedByTask]: its name
	Stack  *Stack
}

// InvalidationCause says what the task was doing in which an [Invalidation] came about.
type InvalidationCause uint8

// The causes of an invalidation.
const (
	InvalidatedByKernel InvalidationCause = iota // its own work in a thread of the owner, such as NUMA balancing
	InvalidatedByCall
	InvalidatedByFork
	InvalidatedByFault // on the CPU, as when a write copies a page
	InvalidatedByTask  // another process, or a thread of the kernel such as kcompactd
)

var invalidationCauseNames = enum.New[InvalidationCause]("cause", "the kernel", "a system call", "fork", "a page fault", "another task")

func (c InvalidationCause) String() string { return invalidationCauseNames.Name(c) }

// By names the cause as closely as it is known: "MADV_DONTNEED", "munmap", "fork" or "kcompactd0".
func (e *Invalidation) By() string {
	switch {
	case e.Cause == InvalidatedByTask && e.Task != "":
		return e.Task
	case e.Cause != InvalidatedByCall || e.Call == CallNone:
		return e.Cause.String()
	case e.Call == CallMadvise || e.Call == CallProcessMadvise:
		return "MADV_" + e.Advice.String()
	}
	return e.Call.String()
}

func (e *Invalidation) describe(l *fields.List) string {
	l.Buffer()
	l.Text("by", e.By())
	e.Range.describe(l)
	e.Stack.describe(l)
	return "invalidation"
}

func (e *Invalidation) code(c *codec) {
	c.span(&e.Range)
	integers(c, &e.ID)
	label(c, &e.Cause)
	label(c, &e.Call)
	integers(c, &e.Advice)
	c.texts(&e.Task)
	c.stack(&e.Stack)
}
