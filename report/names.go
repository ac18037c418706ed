package report

import "qtrace/internal/enum"

// Phase says when in a buffer's life a fault happened.
type Phase uint8

// The phases.
const (
	PhaseNone     Phase = iota // on unnamed memory, outside any verb
	PhasePopulate              // in the kernel's prefault
	PhasePin                   // while the kernel pinned the pages
	PhaseSetup                 // before the buffer was ready, or in a create, modify or destroy call
	PhaseDatapath              // at any other time after it was ready, or inside a verb
)

var phaseNames = enum.New[Phase]("phase", "", "populate", "pin", "setup", "datapath")

func (p Phase) String() string { return phaseNames.Name(p) }

// MarshalText returns the name.
func (p Phase) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (p *Phase) UnmarshalText(name []byte) error { return phaseNames.Parse(name, p) }

// UnmarshalJSON also keeps a name that only a newer qtrace knows.
func (p *Phase) UnmarshalJSON(data []byte) error { return phaseNames.ParseJSON(data, p) }

// Severity says how serious a finding is. A greater value is more severe.
type Severity uint8

// The severities.
const (
	SeverityNote Severity = iota + 1
	SeverityWarning
	SeverityError
)

var severityNames = enum.New[Severity]("severity", "", "note", "warning", "error")

func (s Severity) String() string { return severityNames.Name(s) }

// MarshalText returns the name.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (s *Severity) UnmarshalText(name []byte) error { return severityNames.Parse(name, s) }

// UnmarshalJSON also keeps a name that only a newer qtrace knows.
func (s *Severity) UnmarshalJSON(data []byte) error { return severityNames.ParseJSON(data, s) }

// Verdict is what a [Gate] says.
type Verdict uint8

// The verdicts.
const (
	Passed       Verdict = iota
	Failed               // exit status 3
	Inconclusive         // exit status 4
)

var verdictNames = enum.New[Verdict]("verdict", "passed", "failed", "inconclusive")

func (v Verdict) String() string { return verdictNames.Name(v) }
