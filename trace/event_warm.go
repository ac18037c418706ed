package trace

import (
	"strings"
	"time"

	"qtrace/internal/enum"
	"qtrace/internal/fields"
)

// Warming follows the [Start] of a stream whose tracer was asked to take the
// faults of buffers in advance. A lack of faults is then not the program's own doing.
type Warming struct {
	Header
	MaxBytes uint64
	DryRun   bool // nothing is touched, and each [Warm] says what would have been
}

func (e *Warming) describe(l *fields.List) string {
	l.Count("max_bytes", e.MaxBytes)
	l.Flag("dry_run", e.DryRun)
	return "warming"
}

func (e *Warming) code(c *codec) {
	integers(c, &e.MaxBytes)
	c.flags(&e.DryRun)
}

// Warm says what became of a buffer's cold pages. A buffer that had none gets no Warm.
type Warm struct {
	Header
	ID     BufferID
	Warmed uint64 // pages that were cold, and that the page tables now show as writable
	Added  uint64 // bytes of memory that this took, with all of a huge page that it brought in
	Left   []ColdPages
	// Duration is the time that it took, and Delay the time from the buffer's
	// creation, or the fork, to its end. Delay is 0 for a buffer that was found.
	Duration, Delay time.Duration
	AfterFork       bool
}

// ColdPages counts pages that were left cold for one reason.
type ColdPages struct {
	Reason ColdReason
	Pages  uint64
}

func (e *Warm) describe(l *fields.List) string {
	var left uint64
	var reasons []string
	for _, cold := range e.Left {
		left, reasons = left+cold.Pages, append(reasons, cold.Reason.String())
	}
	l.Buffer()
	l.Count("id", uint64(e.ID))
	l.Count("warmed", e.Warmed)
	l.Count("added_bytes", e.Added)
	l.Count("left", left)
	l.Text("reasons", strings.Join(reasons, ","))
	l.Duration("duration", e.Duration)
	l.Duration("delay", e.Delay)
	l.Flag("after_fork", e.AfterFork)
	return "warm"
}

func (e *Warm) code(c *codec) {
	integers(c, &e.ID)
	integers(c, &e.Warmed, &e.Added)
	list(c, &e.Left, func(cold *ColdPages) {
		label(c, &cold.Reason)
		integers(c, &cold.Pages)
	})
	integers(c, &e.Duration, &e.Delay)
	c.flags(&e.AfterFork)
}

// ColdReason says why pages were left cold.
type ColdReason uint8

// The reasons to leave a page cold.
const (
	ColdFailed     ColdReason = iota // the kernel did not make it writable
	ColdUnmapped                     // nothing is mapped there
	ColdReadOnly                     // the process itself may not write it
	ColdDevice                       // it is in a mapping of a device
	ColdShared                       // it is in a shared mapping
	ColdUserfault                    // it is registered with userfaultfd
	ColdDropped                      // it was pinned, and has left the page table since
	ColdPinned                       // this kernel would copy it, and leave the pin with the old page
	ColdHugePage                     // a child shares the hugetlb page, and could lose it
	ColdUnsplit                      // DEVX memory whose queues are not known, which must be asked for
	ColdMaxBytes                     // [Warming.MaxBytes] is used up
	ColdMemory                       // the process's cgroup or the host is short of memory, or its limit is unknown
	ColdBusy                         // the process's mmap lock, or a fault, took too long
	ColdPermission                   // the tracer has no right to ptrace the process
	ColdUnlisted                     // it may be pinned: the process has pins whose ranges are not known
)

var coldReasonNames = enum.New[ColdReason]("reason",
	"failed", "unmapped", "read-only", "device", "shared", "userfaultfd", "dropped", "pinned", "huge-page",
	"unsplit", "max-bytes", "memory-limit", "busy", "permission", "unlisted-pins")

func (r ColdReason) String() string { return coldReasonNames.Name(r) }

// MarshalText returns the name.
func (r ColdReason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (r *ColdReason) UnmarshalText(name []byte) error { return coldReasonNames.Parse(name, r) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (r *ColdReason) UnmarshalJSON(data []byte) error { return coldReasonNames.ParseJSON(data, r) }
