package report

import (
	"time"

	"qtrace/internal/limits"
	"qtrace/trace"
)

// OwnerSample is to an [Owner] what a [Sample] is to a buffer: the same sums, by
// the whole stack that created the objects, and for all processes together.
type OwnerSample struct {
	Stack        *trace.Stack // nil for objects without one, and past the limit on distinct stacks
	Object       trace.Object
	Held         uint64
	HeldBytes    uint64
	CreateTime   time.Duration
	DestroyTime  time.Duration
	DeviceFaults uint64
	DeviceStall  time.Duration
}

func mergeOwnerSamples(*sharedRemarks) sectionMerger {
	type key struct {
		stack  string
		object trace.Object
	}
	var sums []OwnerSample
	index := map[key]int{}
	return sectionMerger{
		add: func(r *Report) {
			for _, s := range r.OwnerSamples {
				k := key{object: s.Object}
				if s.Stack != nil {
					k.stack = string(appendStack(nil, s.Stack))
				}
				if _, known := index[k]; !known && len(sums) >= limits.Samples {
					k.stack, s.Stack = "", nil
				}
				at, known := index[k]
				if !known {
					index[k], sums = len(sums), append(sums, s)
					continue
				}
				sum := &sums[at]
				sum.Held += s.Held
				sum.HeldBytes += s.HeldBytes
				sum.CreateTime += s.CreateTime
				sum.DestroyTime += s.DestroyTime
				sum.DeviceFaults += s.DeviceFaults
				sum.DeviceStall += s.DeviceStall
			}
		},
		fill: func(merged *Report) { merged.OwnerSamples = listOf(sums) },
	}
}
