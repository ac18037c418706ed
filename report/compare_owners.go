package report

import (
	"cmp"
	"slices"
	"time"

	"qtrace/trace"
)

// OwnerChange is the objects of one type from one call site, over all processes, before and after.
type OwnerChange struct {
	Object   trace.Object `json:"object"`
	CallSite string       `json:"call_site"`
	Via      string       `json:"via"`
	Before   OwnerTotals  `json:"before"`
	After    OwnerTotals  `json:"after"`
}

// OwnerTotals has the figures of an [Owner].
type OwnerTotals struct {
	Created      uint64        `json:"created"`
	Failed       uint64        `json:"failed"`
	Held         uint64        `json:"held"`
	HeldBytes    uint64        `json:"held_bytes"`
	PeakBytes    uint64        `json:"peak_bytes"`
	DeviceFaults uint64        `json:"device_faults"`
	Time         time.Duration `json:"time_ns"` // to create and to destroy them
}

// Changed reports whether anything differs but the time, which always does.
func (o *OwnerChange) Changed() bool {
	before := o.Before
	before.Time = o.After.Time
	return before != o.After
}

func distance(x, y uint64) uint64 { return max(x, y) - min(x, y) }

// compareOwners puts first those whose pinned bytes changed most.
func compareOwners(before, after *Report) []OwnerChange {
	changes := []OwnerChange{}
	if !before.hasOwners() || !after.hasOwners() {
		return changes
	}
	at := map[ownerSite]int{}
	for side, r := range []*Report{before, after} {
		for _, o := range SumOwners(r.Owners) {
			site := ownerSite{o.Object, o.CallSite, o.Via}
			if _, known := at[site]; !known {
				at[site], changes = len(changes), append(changes, OwnerChange{Object: o.Object, CallSite: o.CallSite, Via: o.Via})
			}
			totals := []*OwnerTotals{&changes[at[site]].Before, &changes[at[site]].After}[side]
			*totals = OwnerTotals{o.Created, o.Failed, o.Held, o.HeldBytes, o.PeakBytes, o.DeviceFaults, o.CreateTime + o.DestroyTime}
		}
	}
	moved := func(o OwnerChange) []uint64 {
		x, y := o.Before, o.After
		return []uint64{
			max(distance(x.HeldBytes, y.HeldBytes), distance(x.PeakBytes, y.PeakBytes)), distance(x.DeviceFaults, y.DeviceFaults),
			distance(x.Held, y.Held), distance(x.Created, y.Created), distance(x.Failed, y.Failed),
		}
	}
	slices.SortStableFunc(changes, func(x, y OwnerChange) int {
		return cmp.Or(slices.Compare(moved(y), moved(x)), cmp.Compare(y.After.PeakBytes, x.After.PeakBytes))
	})
	return changes
}
