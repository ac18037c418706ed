package trace

import "qtrace/internal/enum"

// Origin says how the tracing of a process began.
type Origin uint8

// The origins of a process.
const (
	OriginFound   Origin = iota // it ran before the trace
	OriginCommand               // qtrace started it
	OriginFork                  // it has a copy of its parent's memory
	OriginVfork                 // it shares its parent's memory until it execs
)

var originNames = enum.New[Origin]("origin", "found", "command", "fork", "vfork")

func (o Origin) String() string { return originNames.Name(o) }

// MarshalText returns the name.
func (o Origin) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (o *Origin) UnmarshalText(name []byte) error { return originNames.Parse(name, o) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (o *Origin) UnmarshalJSON(data []byte) error { return originNames.ParseJSON(data, o) }

// Mode is the way in which a trace was taken.
type Mode uint8

// The modes of a trace.
const (
	ModeRun Mode = iota
	ModeAttach
	ModeList // the present state, with no faults or calls
)

var modeNames = enum.New[Mode]("mode", "run", "attach", "ls")

func (m Mode) String() string { return modeNames.Name(m) }

// MarshalText returns the name.
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (m *Mode) UnmarshalText(name []byte) error { return modeNames.Parse(name, m) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (m *Mode) UnmarshalJSON(data []byte) error { return modeNames.ParseJSON(data, m) }

// Mechanism is a way to hook the kernel.
type Mechanism uint8

// The mechanisms, cheapest first.
const (
	MechanismAuto Mechanism = iota // the cheapest that the kernel allows
	MechanismFentry
	MechanismKprobe
	MechanismTracepoint
)

var mechanismNames = enum.New[Mechanism]("hook mechanism", "auto", "fentry", "kprobe", "tracepoint")

func (m Mechanism) String() string { return mechanismNames.Name(m) }

// MarshalText returns the name.
func (m Mechanism) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (m *Mechanism) UnmarshalText(name []byte) error { return mechanismNames.Parse(name, m) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (m *Mechanism) UnmarshalJSON(data []byte) error { return mechanismNames.ParseJSON(data, m) }

// Answer is a yes or no that may not be known.
type Answer uint8

// The answers.
const (
	Unknown Answer = iota
	Yes
	No
)

var answerNames = enum.New[Answer]("answer", "unknown", "yes", "no")

func (a Answer) String() string { return answerNames.Name(a) }

// MarshalText returns the name.
func (a Answer) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (a *Answer) UnmarshalText(name []byte) error { return answerNames.Parse(name, a) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (a *Answer) UnmarshalJSON(data []byte) error { return answerNames.ParseJSON(data, a) }
