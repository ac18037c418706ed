package analysis

import (
	"time"

	"qtrace/trace"
)

// Schema is the version of the JSON form of a [Report] and a [Comparison].
// Fields are added without changing it.
const Schema = 1

// Report is all that a trace showed. No list or map in it is nil. Every string
// that came from the traced process is as the process gave it: escape it.
// Buffers with equal counts share their maps, so copy one before changing it.
type Report struct {
	Schema     int      `json:"schema"`
	Complete   bool     `json:"complete"`
	Incomplete []string `json:"incomplete"`  // why not
	Lost       uint64   `json:"lost"`        // events of any type
	LostFaults uint64   `json:"lost_faults"` // of Lost, those that were faults
	Warnings   []string `json:"warnings"`
	// CommandStatus is -1 where there was no command, or it had not ended.
	CommandStatus int `json:"command_status"`

	Version   string          `json:"version"` // of the qtrace that traced
	Mode      trace.Mode      `json:"mode"`
	Hooks     trace.Mechanism `json:"hooks"`
	Latency   bool            `json:"latency"` // false: faults were not timed, and every stall is 0
	Start     time.Time       `json:"start"`
	Duration  time.Duration   `json:"duration_ns"`
	Host      Host            `json:"host"` // of the first trace, in a merged report
	Rank      int             `json:"rank"` // -1 outside a job, and in a merged report
	Scope     Scope           `json:"scope"`
	Devices   []Device        `json:"devices"`
	Libraries []Library       `json:"libraries"`

	Processes []Process `json:"processes"` // in order of appearance
	Buffers   []Buffer  `json:"buffers"`   // in order of appearance
	// OtherFaults is the faults of Processes that are in no buffer's Setup or
	// Datapath: those on unnamed memory, and those that Scope leaves out.
	OtherFaults uint64 `json:"other_faults"`
	// Verbs counts the faults inside each verb, on any memory.
	Verbs map[trace.Verb]uint64 `json:"verbs"`
	// Stall is the time spent in faults on any memory, and WorstStall the longest.
	Stall      time.Duration `json:"stall_ns"`
	WorstStall time.Duration `json:"worst_stall_ns"`
	Stalls     []Stall       `json:"stalls"` // the ten longest, longest first

	Madvise        []Madvise      `json:"madvise"` // by advice
	ForkProtection ForkProtection `json:"fork_protection"`
	Crashes        []Crash        `json:"crashes"`
	Findings       []Finding      `json:"findings"` // gravest first

	Ranks    []Rank   `json:"ranks"` // one for each trace of a merged report; else empty
	Timeline Timeline `json:"timeline"`
	// Samples is for profiles and flame graphs, and is not part of the JSON.
	Samples []Sample `json:"-"`
}

// Host describes the traced machine.
type Host struct {
	Name        string `json:"name"`
	Kernel      string `json:"kernel"`
	Arch        string `json:"arch"`
	PageSize    uint64 `json:"page_size"`
	THP         string `json:"thp"`
	MaxMapCount int    `json:"max_map_count"`
}

// Scope says how [Options] narrowed a report. An empty list narrows nothing.
type Scope struct {
	Kinds []trace.Kind  `json:"kinds"`
	Verbs []trace.Verb  `json:"verbs"`
	PIDs  []int         `json:"pids"`
	From  time.Duration `json:"from_ns"`
	To    time.Duration `json:"to_ns"` // 0 is the end
}

// Device is an RDMA device that a traced process used.
type Device struct {
	Host   string `json:"host"`
	Name   string `json:"name"`
	Driver string `json:"driver"`
	Node   int    `json:"node"` // NUMA node; -1 if unknown
}

// Library is libibverbs or a provider, as a traced process loaded it.
type Library struct {
	Path     string `json:"path"`
	BuildID  string `json:"build_id"`
	Provider bool   `json:"provider"`
}

// Process is one traced process.
type Process struct {
	PID    int    `json:"pid"`
	Comm   string `json:"comm"`
	Faults uint64 `json:"faults"` // what perf's page-faults event counts
	Parent int    `json:"parent"`
	Cgroup string `json:"cgroup"`
	Host   string `json:"host"`
	Rank   int    `json:"rank"`
	Live   bool   `json:"live"`

	Stall time.Duration `json:"stall_ns"`
	// OtherPopulate and OtherPin are the kernel's own faults that no listed buffer took.
	OtherPopulate uint64 `json:"other_populate"`
	OtherPin      uint64 `json:"other_pin"`

	// The rest is the last that was known, and 0 if nothing was.
	MapCount      int    `json:"map_count"`
	PinnedBytes   uint64 `json:"pinned_bytes"`
	MemlockLimit  int64  `json:"memlock_limit"` // bytes; -1 if there is none
	DontForkBytes uint64 `json:"dontfork_bytes"`

	// Folded is the number of ended processes that this entry sums up, with
	// PID 0, once there are too many to list. It is 0 for a single process.
	Folded uint64 `json:"folded,omitempty"`
}

// Stall is one long fault.
type Stall struct {
	Time     time.Time     `json:"time"`
	Duration time.Duration `json:"duration_ns"`
	Host     string        `json:"host"`
	PID      int           `json:"pid"`
	TID      int           `json:"tid"`
	Thread   string        `json:"thread"`
	Address  Address       `json:"address"`
	Mapping  string        `json:"mapping"`
	Buffer   string        `json:"buffer"` // as [Identity.String] gives it; "" on unnamed memory
	Verb     trace.Verb    `json:"verb"`
	Cause    trace.Cause   `json:"cause"`
	CallSite string        `json:"call_site"`
}

// Madvise sums up the madvise and process_madvise calls that gave one advice.
type Madvise struct {
	Advice trace.Advice  `json:"advice"`
	Calls  uint64        `json:"calls"`
	Failed uint64        `json:"failed"`
	Bytes  uint64        `json:"bytes"` // asked for; under a buffer, only its own
	Time   time.Duration `json:"time_ns"`
	Remote uint64        `json:"remote"` // of Calls, those by process_madvise
}

// ForkProtection says whether RDMA memory is kept from children with
// MADV_DONTFORK, and whether it has to be.
type ForkProtection struct {
	InForce   bool         `json:"in_force"`  // some buffer is or was DONTFORK
	Requested bool         `json:"requested"` // RDMAV_FORK_SAFE or IBV_FORK_SAFE was seen
	Needed    trace.Answer `json:"needed"`    // yes on a kernel that does not copy pinned pages at fork
	Forks     uint64       `json:"forks"`     // by processes with pinned memory, without vfork
}

// Crash is a process that died of a fault or an abort, or that touched memory
// which was kept from it and handled the signal.
type Crash struct {
	Time     time.Time `json:"time"`
	Host     string    `json:"host"`
	PID      int       `json:"pid"`
	Comm     string    `json:"comm"`
	Parent   int       `json:"parent"`
	Signal   string    `json:"signal"` // such as "SIGSEGV"
	Address  Address   `json:"address"`
	Handled  bool      `json:"handled"` // the process had a handler
	CallSite string    `json:"call_site"`
	RDMA     bool      `json:"rdma"`  // the address was kept from it by DONTFORK or the driver
	Range    string    `json:"range"` // what lay there, or "not an RDMA range"
}

// Finding is what a rule found. Repeats are folded into one, whose other fields
// describe the worst or the first of them.
type Finding struct {
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"` // names the buffer, the thread and the call site
	Fix      string   `json:"fix"`
	Count    uint64   `json:"count"` // faults for datapath-fault, buffers for cold-buffer, else occurrences
	Host     string   `json:"host"`
	Rank     int      `json:"rank"`
	PID      int      `json:"pid"`
	TID      int      `json:"tid"`
	Buffer   string   `json:"buffer"` // as [Identity.String] gives it, or ""
	CallSite string   `json:"call_site"`

	Kind trace.Kind `json:"kind"` // of Buffer
	Verb trace.Verb `json:"verb"` // of a datapath-fault
}

// Rank sums up one trace of a merged report.
type Rank struct {
	Host     string `json:"host"`
	Rank     int    `json:"rank"` // -1 outside a job
	Complete bool   `json:"complete"`
	Faults   uint64 `json:"faults"`
	Buffers  uint64 `json:"buffers"`
	// Datapath is what [Report.DatapathFaults] gives for the trace.
	Datapath   uint64        `json:"datapath"`
	Stall      time.Duration `json:"stall_ns"` // of its buffers, in the data path
	WorstStall time.Duration `json:"worst_stall_ns"`
	// StandsOut says how it differs from the other ranks, or is "".
	StandsOut string `json:"stands_out"`
}

// Timeline is the faults over time, in at most 128 buckets of equal length.
// The first begins at [Report.Start].
type Timeline struct {
	Step    time.Duration `json:"step_ns"`
	Buckets []Bucket      `json:"buckets"`
}

// Bucket counts the faults of one step of a [Timeline], each once.
type Bucket struct {
	Setup    uint64        `json:"setup"`
	Datapath uint64        `json:"datapath"` // on a buffer in that phase, or inside a verb
	Other    uint64        `json:"other"`
	Stall    time.Duration `json:"stall_ns"`
}

// Sample counts the faults that have a stack and four labels in common. The
// samples of a report add up to the faults of its processes, less those that
// its Scope leaves out.
type Sample struct {
	Stack  *trace.Stack // nil for faults without one, and past the limit on distinct stacks
	Kind   trace.Kind   // KindNone on unnamed memory
	Verb   trace.Verb
	Cause  trace.Cause
	Phase  Phase // PhaseNone on unnamed memory outside any verb
	Faults uint64
	Stall  time.Duration
}

// DatapathFaults returns the number of faults behind the datapath-fault
// findings: those on a queue buffer in the data path, or inside a verb.
func (r *Report) DatapathFaults() uint64 {
	var faults uint64
	for _, finding := range r.Findings {
		if finding.Rule == RuleDatapathFault {
			faults += finding.Count
		}
	}
	return faults
}
