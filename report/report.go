package report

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
	// Failure says how the program failed to do its work, or is "". See [Report.WhyFailed].
	Failure string `json:"failure"`
	// Lacks is the evidence that the trace lacks, where no other field shows that.
	Lacks []Lack `json:"lacks"`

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
	// Warming is nil unless qtrace was asked to warm buffers. See [Report.Warmed].
	Warming *Warming `json:"warming,omitempty"`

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
	// Time ranks faults together with everything else that memory costs.
	Time TimeAccount `json:"time"`

	Owners []Owner `json:"owners"` // those that hold most first
	Pinned Pinned  `json:"pinned_timeline"`
	// OwnerSamples is for profiles, and is not part of the JSON.
	OwnerSamples []OwnerSample `json:"-"`

	Madvise        []Madvise      `json:"madvise"` // by advice
	ForkProtection ForkProtection `json:"fork_protection"`
	Crashes        []Crash        `json:"crashes"`
	CrashCount     uint64         `json:"crash_count"`   // with those that are not listed; see [Report.CrashTotal]
	Findings       []Finding      `json:"findings"`      // gravest first
	FindingCount   uint64         `json:"finding_count"` // lets [Parse] tell that findings were taken out

	Ranks    []Rank   `json:"ranks"` // one for each trace of a merged report; else empty
	Timeline Timeline `json:"timeline"`
	// BufferTimeline is for pictures, and is not part of the JSON.
	BufferTimeline BufferTimeline `json:"-"`
	// Samples is for profiles and flame graphs, and is not part of the JSON.
	Samples []Sample `json:"-"`
}

// Scope says how a report was narrowed. An empty list narrows nothing.
type Scope struct {
	Kinds []trace.Kind  `json:"kinds"`
	Verbs []trace.Verb  `json:"verbs"`
	PIDs  []int         `json:"pids"`
	From  time.Duration `json:"from_ns"`
	To    time.Duration `json:"to_ns"` // 0 is the end

	Devices []string `json:"devices,omitempty"`
	// Pods are NAME, NAMESPACE/NAME or a UID, and Jobs are JOB or JOB.STEP.
	Pods []string `json:"pods,omitempty"`
	Jobs []string `json:"jobs,omitempty"`
}

// listOf returns a copy that is never nil, so that its JSON is never null.
func listOf[T any](values []T) []T { return append(make([]T, 0, len(values)), values...) }

func addCounts[K comparable](total, more map[K]uint64) {
	for key, count := range more {
		total[key] += count
	}
}
