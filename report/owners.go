package report

import (
	"cmp"
	"slices"
	"time"

	"qtrace/internal/limits"
	"qtrace/trace"
)

// Owner sums up the RDMA objects of one type that one call site of a process created.
type Owner struct {
	PID    int          `json:"pid"`
	Object trace.Object `json:"object"`
	// CallSite is in the application. It is "" for objects that were there before the trace, or came without a stack.
	CallSite string   `json:"call_site"`
	Via      string   `json:"via"`     // the library between the call site and libibverbs, or ""
	Devices  []string `json:"devices"` // sorted
	Host     string   `json:"host"`
	Rank     int      `json:"rank"`

	Found     uint64 `json:"found"` // there before the trace, or before the time that its Scope keeps
	Created   uint64 `json:"created"`
	Destroyed uint64 `json:"destroyed"` // by a call, from any call site
	Failed    uint64 `json:"failed"`    // calls that created nothing
	// Held is what no call had destroyed when the process or the trace ended: Found + Created - Destroyed.
	Held      uint64 `json:"held"`
	HeldBytes uint64 `json:"held_bytes"` // that those have pinned, in whole pages, as VmPin counts them
	PeakBytes uint64 `json:"peak_bytes"` // the most that HeldBytes ever was

	CreateTime  time.Duration `json:"create_ns"` // failed calls included
	PinTime     time.Duration `json:"pin_ns"`    // the part of CreateTime
	DestroyTime time.Duration `json:"destroy_ns"`
	Worst       time.Duration `json:"worst_ns"` // the longest of those calls

	// DeviceFaults are those on its on-demand registrations, and DeviceStall the time in them.
	DeviceFaults uint64        `json:"device_faults"`
	DeviceStall  time.Duration `json:"device_stall_ns"`

	// Folded is the number of entries that this one sums up, once there are too many to
	// list. It then lacks a PID, a call site or both, and PeakBytes is an upper bound.
	Folded uint64 `json:"folded,omitempty"`
}

// Add adds the figures and devices of other to o. The two are taken to have peaked together.
func (o *Owner) Add(other *Owner) {
	o.Found += other.Found
	o.Created += other.Created
	o.Destroyed += other.Destroyed
	o.Failed += other.Failed
	o.Held += other.Held
	o.HeldBytes += other.HeldBytes
	o.PeakBytes += other.PeakBytes
	o.CreateTime += other.CreateTime
	o.PinTime += other.PinTime
	o.DestroyTime += other.DestroyTime
	o.Worst = max(o.Worst, other.Worst)
	o.DeviceFaults += other.DeviceFaults
	o.DeviceStall += other.DeviceStall
	for _, device := range other.Devices {
		if at, known := slices.BinarySearch(o.Devices, device); !known && len(o.Devices) < limits.List {
			o.Devices = slices.Insert(slices.Clip(o.Devices), at, device) // a copy of o may share the list
		}
	}
}

// Compare orders owners as a report does: by the bytes that they hold, then by the time that they took.
func (o Owner) Compare(other Owner) int {
	return cmp.Or(cmp.Compare(other.HeldBytes, o.HeldBytes), cmp.Compare(other.CreateTime+other.DestroyTime, o.CreateTime+o.DestroyTime),
		cmp.Compare(other.Held, o.Held), cmp.Compare(o.Rank, other.Rank), cmp.Compare(o.Host, other.Host), cmp.Compare(o.PID, other.PID),
		cmp.Compare(o.Object, other.Object), cmp.Compare(o.CallSite, other.CallSite), cmp.Compare(o.Via, other.Via))
}

// SumOwners returns one entry for each type of object and call site, whatever the process, in the
// order of a report. An entry that sums up several processes has PID 0, no host and rank -1.
func SumOwners(owners []Owner) []Owner {
	var sums ownerSums
	for i := range owners {
		sums.add(&owners[i])
	}
	return slices.SortedFunc(slices.Values(sums.list), Owner.Compare)
}

type ownerSite struct {
	object    trace.Object
	site, via string
}

// ownerSums adds up owners across processes.
type ownerSums struct {
	list []Owner
	at   map[ownerSite]int
}

func (s *ownerSums) add(o *Owner) {
	key := ownerSite{o.Object, o.CallSite, o.Via}
	at, known := s.at[key]
	if !known {
		if s.at == nil {
			s.at = map[ownerSite]int{}
		}
		s.at[key], s.list = len(s.list), append(s.list, *o)
		return
	}
	sum := &s.list[at]
	sum.Add(o)
	sum.PID, sum.Host, sum.Rank, sum.Folded = 0, "", -1, max(1, sum.Folded)+max(1, o.Folded)
}

func mergeOwners(warnings *sharedRemarks) sectionMerger {
	var listed []Owner
	var folded ownerSums
	return sectionMerger{
		add: func(r *Report) {
			for _, o := range r.Owners {
				if len(listed) < limits.Merged {
					listed = append(listed, o)
					continue
				}
				if _, known := folded.at[ownerSite{o.Object, o.CallSite, o.Via}]; !known && len(folded.list) >= limits.Owners {
					o.CallSite, o.Via = "", ""
				}
				o.PID, o.Host, o.Rank, o.Folded = 0, "", -1, max(1, o.Folded)
				folded.add(&o)
				warnings.add("", limits.MergedOwnersWarning)
			}
		},
		fill: func(merged *Report) {
			merged.Owners = append(listOf(listed), folded.list...)
			slices.SortStableFunc(merged.Owners, Owner.Compare)
		},
	}
}

// kindsOfObject has the kinds of buffer that are an object's own. Many types of object have a doorbell or a wrid array.
var kindsOfObject = map[trace.Object][]trace.Kind{
	trace.ObjectCQ:   {trace.KindCQ, trace.KindQueue},
	trace.ObjectQP:   {trace.KindSQ, trace.KindRQ, trace.KindSGE, trace.KindQueue},
	trace.ObjectSRQ:  {trace.KindSRQ, trace.KindIndex, trace.KindQueue},
	trace.ObjectWQ:   {trace.KindRWQ, trace.KindQueue},
	trace.ObjectMR:   {trace.KindMR},
	trace.ObjectDEVX: {trace.KindDEVX},
}

// HasObject reports whether the scope keeps the owners of this type of object, which it does if it keeps a kind of its rings.
func (s Scope) HasObject(object trace.Object) bool {
	return len(s.Kinds) == 0 || slices.ContainsFunc(kindsOfObject[object], func(kind trace.Kind) bool { return slices.Contains(s.Kinds, kind) })
}

func narrowOwners(narrowed, whole *Report, kinds []trace.Kind) {
	scope := Scope{Kinds: kinds}
	narrowed.Owners = slices.DeleteFunc(listOf(whole.Owners), func(o Owner) bool { return !scope.HasObject(o.Object) })
	narrowed.OwnerSamples = slices.DeleteFunc(listOf(whole.OwnerSamples), func(s OwnerSample) bool { return !scope.HasObject(s.Object) })
}
