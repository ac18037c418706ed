package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"qtrace/internal/limits"
	"qtrace/trace"
)

// Buffer is a named range of one process, and what happened to it.
type Buffer struct {
	Identity
	Live     bool                   `json:"live"`
	Pinned   bool                   `json:"pinned"`             // at some time in its life
	Unpinned bool                   `json:"unpinned,omitempty"` // it lives on as announced, and the device has let go of it
	DontFork bool                   `json:"dontfork"`           // at some time in its life
	Faults   PhaseCounts            `json:"faults"`
	Verbs    map[trace.Verb]uint64  `json:"verbs"`  // of its data-path faults
	Causes   map[trace.Cause]uint64 `json:"causes"` // of its setup and data-path faults

	// These count on an on-demand registration. OnDemand is nil on other memory, and if the trace could not see them.
	DeviceFaults  uint64    `json:"device_faults"`
	Invalidations uint64    `json:"invalidations"`
	OnDemand      *OnDemand `json:"on_demand,omitempty"`

	// Split is for kind devx: the commands that build queues were read, so its queues are buffers of their own.
	Split bool `json:"split,omitempty"`

	Host    string        `json:"host"`
	Rank    int           `json:"rank"`
	Backing trace.Backing `json:"backing"`

	Stall        time.Duration `json:"stall_ns"`       // in data-path faults
	WorstStall   time.Duration `json:"worst_stall_ns"` // the longest of them
	SetupTime    time.Duration `json:"setup_ns"`       // in setup faults
	PopulateTime time.Duration `json:"populate_ns"`
	PinTime      time.Duration `json:"pin_ns"`

	CreatedAt string     `json:"created_at"` // the call site of its creation, or ""
	CallSites []CallSite `json:"call_sites"` // of its data-path faults, at most four, busiest first
	Madvise   []Madvise  `json:"madvise"`    // the calls that covered any of it, by advice

	// Warmed is the pages whose faults qtrace took, or in a dry run would take, and LeftCold those that it did not.
	Warmed   uint64                      `json:"warmed"`
	LeftCold map[trace.ColdReason]uint64 `json:"left_cold,omitempty"`

	Residency *Residency `json:"residency,omitempty"` // nil if it was never read
	PageMap   *PageMap   `json:"page_map,omitempty"`  // nil but for a queue buffer that faulted on the CPU

	// Folded is the number of ended buffers of one device and kind that this
	// entry sums up, once there are too many to list. It then has no number or
	// address, and Bytes is their sum. It is 0 for a single buffer.
	Folded uint64 `json:"folded,omitempty"`
	// PeakBytes is the most that the buffers of a folded entry came to at once.
	PeakBytes uint64 `json:"peak_bytes,omitempty"`

	// Began and Ended are the numbers of the events that named it and ended it, or 0.
	// They order the buffers of one Trace, which counts those of a merged report from 0.
	Began uint64 `json:"began,omitempty"`
	Ended uint64 `json:"ended,omitempty"`
	Trace int    `json:"trace,omitempty"`
}

// PinnedBytes returns how much of b a device held when the report was made.
// Every count of pinned buffers goes by it.
func (b *Buffer) PinnedBytes() uint64 {
	if b.Live && b.Pinned && !b.Unpinned {
		return b.Bytes
	}
	return 0
}

// isOwnMemory is false where the pages come from the kernel or the device.
func (b *Buffer) isOwnMemory() bool {
	return b.Backing != trace.BackingMapped && b.Backing != trace.BackingDevice
}

// PhaseCounts counts faults by phase.
type PhaseCounts struct {
	Populate uint64 `json:"populate"`
	Pin      uint64 `json:"pin"`
	Setup    uint64 `json:"setup"`
	Datapath uint64 `json:"datapath"`
}

// Add adds other to c.
func (c *PhaseCounts) Add(other PhaseCounts) {
	c.Populate += other.Populate
	c.Pin += other.Pin
	c.Setup += other.Setup
	c.Datapath += other.Datapath
}

// CallSite counts the faults that came from one place in the application.
type CallSite struct {
	Site   string `json:"site"`
	Faults uint64 `json:"faults"`
}

const maxCallSites = 4

// BusiestSites sums up equal sites and returns the four with most faults. It overwrites sites.
func BusiestSites(sites []CallSite) []CallSite {
	distinct := sites[:0]
	for _, site := range sites {
		if at := slices.IndexFunc(distinct, func(other CallSite) bool { return other.Site == site.Site }); at >= 0 {
			distinct[at].Faults += site.Faults
		} else if site.Site != "" && site.Faults > 0 {
			distinct = append(distinct, site)
		}
	}
	slices.SortStableFunc(distinct, func(a, b CallSite) int { return cmp.Compare(b.Faults, a.Faults) })
	return distinct[:min(len(distinct), maxCallSites)]
}

// Residency is the last known state of a buffer's pages.
type Residency struct {
	Pages         uint64 `json:"pages"`
	Resident      uint64 `json:"resident"`
	ResidentBytes uint64 `json:"resident_bytes"` // at most the buffer's own
	Cold          uint64 `json:"cold"`           // will fault on the next write
	Huge          uint64 `json:"huge"`           // of Resident, those in a huge page
	Node          int    `json:"node"`           // NUMA node; -1 if unknown
	DeviceNode    int    `json:"device_node"`    // -1 if unknown
	Note          string `json:"note"`           // says so where the two nodes differ
}

// PageMap shows where in a buffer the CPU faulted.
type PageMap struct {
	CellBytes uint64 `json:"cell_bytes"` // a whole number of pages
	// Cells has a character for each of at most 128 cells, from the buffer's
	// first page on: 'd' for a data-path fault, else 's' for a setup fault, else '.'.
	Cells string `json:"cells"`
}

// Fold adds b to the entry of sums for its device and kind, and returns sums as
// append does. A new entry gets the pid, host and rank of b.
func Fold(sums []Buffer, b *Buffer) []Buffer {
	at := 0
	for at < len(sums) && (sums[at].Kind != b.Kind || sums[at].Device != b.Device) {
		at++
	}
	if at == len(sums) {
		sums = append(sums, Buffer{
			Identity: Identity{PID: b.PID, Kind: b.Kind, Object: b.Object, Device: b.Device, Source: b.Source},
			Verbs:    map[trace.Verb]uint64{}, Causes: map[trace.Cause]uint64{}, CallSites: []CallSite{}, Madvise: []Madvise{},
			Host: b.Host, Rank: b.Rank, Backing: b.Backing,
		})
	}
	sum := &sums[at]
	foldSize(sum, b)
	foldOnDemand(sum, b)
	sum.Folded += max(1, b.Folded)
	sum.Bytes += b.Bytes
	sum.Pinned, sum.DontFork = sum.Pinned || b.Pinned, sum.DontFork || b.DontFork
	sum.Faults.Add(b.Faults)
	addCounts(sum.Verbs, b.Verbs)
	addCounts(sum.Causes, b.Causes)
	sum.Stall += b.Stall
	sum.WorstStall = max(sum.WorstStall, b.WorstStall)
	sum.SetupTime += b.SetupTime
	sum.PopulateTime += b.PopulateTime
	sum.PinTime += b.PinTime
	sum.Warmed += b.Warmed
	sum.CallSites = BusiestSites(append(sum.CallSites, b.CallSites...))
	for _, call := range b.Madvise {
		sum.Madvise = AddMadvise(sum.Madvise, call)
	}
	return sums
}

// mergeBuffers lists buffers up to a limit, and those that faulted in the data path up to twice that.
func mergeBuffers(warnings *sharedRemarks) sectionMerger {
	var listed, folded []Buffer
	var otherFaults uint64
	var traces int
	verbs := map[trace.Verb]uint64{}
	return sectionMerger{
		add: func(r *Report) {
			otherFaults += r.OtherFaults
			addCounts(verbs, r.Verbs)
			var rest []Buffer
			var unlisted []*Buffer
			for i, b := range r.Buffers {
				b.Trace += traces
				if len(listed) < limits.Merged || b.Faults.Datapath > 0 && len(listed) < 2*limits.Merged {
					listed = append(listed, b)
					continue
				}
				b.PID, b.Host, b.Rank = 0, "", -1
				rest, unlisted = Fold(rest, &b), append(unlisted, &r.Buffers[i])
				warnings.add("", limits.MergedWarning)
			}
			for _, sum := range rest {
				sum.PeakBytes = PeakBytes(slices.DeleteFunc(slices.Clone(unlisted), func(b *Buffer) bool { return b.Kind != sum.Kind || b.Device != sum.Device }))
				sum.Began, sum.Ended = 0, 0 // they mean nothing in another trace
				folded = Fold(folded, &sum)
			}
			traces += max(1, len(r.Ranks))
		},
		fill: func(merged *Report) {
			var copies []Buffer
			for i := range folded {
				copies = Fold(copies, &folded[i])
			}
			merged.Buffers, merged.OtherFaults, merged.Verbs = append(listOf(listed), copies...), otherFaults, maps.Clone(verbs)
		},
	}
}

func narrowBuffers(narrowed, whole *Report, kinds []trace.Kind) {
	keepBuffers(narrowed, whole, func(b *Buffer) bool { return slices.Contains(kinds, b.Kind) })
}

func keepBuffers(narrowed, whole *Report, keeps func(*Buffer) bool) {
	narrowed.Buffers, narrowed.Verbs = []Buffer{}, map[trace.Verb]uint64{}
	for i := range whole.Buffers {
		if b := &whole.Buffers[i]; keeps(b) {
			narrowed.Buffers = append(narrowed.Buffers, *b)
			addCounts(narrowed.Verbs, b.Verbs)
		} else {
			narrowed.OtherFaults += b.Faults.Setup + b.Faults.Datapath
		}
	}
}
