package trace

import "qtrace/internal/enum"

// Reason says why a fault or a call took as long as it did.
type Reason uint8

// The reasons for a delay.
const (
	ReasonNone       Reason = iota // it was too short to be examined
	ReasonUnknown                  // it was examined, and nothing showed why
	ReasonLock                     // it waited for a lock of the address space
	ReasonReclaim                  // it had to free memory first
	ReasonCompaction               // it had to move pages to make a larger one
	ReasonHugePage                 // it cleared a huge page
	ReasonIO                       // it waited for a file or for swap
	ReasonUserfault                // it waited for a userfaultfd monitor
	ReasonPreempted                // it could have run, and had no CPU
	ReasonWork                     // it ran all the while
)

var reasonNames = enum.New[Reason]("reason",
	"", "unknown", "lock", "reclaim", "compaction", "huge-page", "io", "userfault", "preempted", "work")

func (r Reason) String() string { return reasonNames.Name(r) }

// MarshalText returns the name.
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (r *Reason) UnmarshalText(name []byte) error { return reasonNames.Parse(name, r) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (r *Reason) UnmarshalJSON(data []byte) error { return reasonNames.ParseJSON(data, r) }
