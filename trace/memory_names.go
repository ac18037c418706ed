package trace

import "qtrace/internal/enum"

// Cause says why a page faulted.
type Cause uint8

// The causes of a fault.
const (
	CauseUnknown Cause = iota
	CauseFirstTouch
	CauseWriteProtect
	CauseCopyOnWrite
	CauseFile
	CauseSwap
	CauseNUMA
)

var causeNames = enum.New[Cause]("cause",
	"unknown", "first-touch", "write-protect", "copy-on-write",
	"file", "swap", "numa")

func (c Cause) String() string { return causeNames.Name(c) }

// MarshalText returns the name.
func (c Cause) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (c *Cause) UnmarshalText(name []byte) error { return causeNames.Parse(name, c) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (c *Cause) UnmarshalJSON(data []byte) error { return causeNames.ParseJSON(data, c) }

// Verb is a data-path call. The ibv_wr_* and ibv_start_poll families count as
// post_send and poll_cq.
type Verb uint8

// The data-path verbs.
const (
	VerbNone Verb = iota
	VerbPostSend
	VerbPostRecv
	VerbPostSRQRecv
	VerbPollCQ
)

var verbNames = enum.New[Verb]("verb", "", "post_send", "post_recv", "post_srq_recv", "poll_cq")

func (v Verb) String() string { return verbNames.Name(v) }

// MarshalText returns the name.
func (v Verb) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (v *Verb) UnmarshalText(name []byte) error { return verbNames.Parse(name, v) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (v *Verb) UnmarshalJSON(data []byte) error { return verbNames.ParseJSON(data, v) }

// Call is a system call that changes memory.
type Call uint8

// The memory calls.
const (
	CallNone Call = iota
	CallMmap
	CallMunmap
	CallMremap
	CallBrk
	CallMadvise
	CallProcessMadvise
	CallMlock
	CallMlockall
	CallShmat
	CallShmdt
	CallMprotect
)

var callNames = enum.New[Call]("call",
	"", "mmap", "munmap", "mremap", "brk", "madvise",
	"process_madvise", "mlock", "mlockall", "shmat", "shmdt", "mprotect")

func (c Call) String() string { return callNames.Name(c) }

// MarshalText returns the name.
func (c Call) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (c *Call) UnmarshalText(name []byte) error { return callNames.Parse(name, c) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (c *Call) UnmarshalJSON(data []byte) error { return callNames.ParseJSON(data, c) }
