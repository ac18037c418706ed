package output

import (
	"github.com/google/pprof/profile"

	"qtrace/report"
	"qtrace/trace"
)

// ownerValues are the sample types that a profile has after those of the faults.
var ownerValues = []struct {
	profile.ValueType
	of func(*report.OwnerSample) int64
}{
	{profile.ValueType{Type: "held", Unit: "count"}, func(s *report.OwnerSample) int64 { return int64(s.Held) }},
	{profile.ValueType{Type: "held_bytes", Unit: "bytes"}, func(s *report.OwnerSample) int64 { return int64(s.HeldBytes) }},
	{profile.ValueType{Type: "register_time", Unit: "nanoseconds"}, func(s *report.OwnerSample) int64 {
		if s.Object != trace.ObjectMR {
			return 0
		}
		return s.CreateTime.Nanoseconds()
	}},
	{profile.ValueType{Type: "object_time", Unit: "nanoseconds"}, func(s *report.OwnerSample) int64 { return (s.CreateTime + s.DestroyTime).Nanoseconds() }},
	{profile.ValueType{Type: "device_faults", Unit: "count"}, func(s *report.OwnerSample) int64 { return int64(s.DeviceFaults) }},
	{profile.ValueType{Type: "device_stall", Unit: "nanoseconds"}, func(s *report.OwnerSample) int64 { return s.DeviceStall.Nanoseconds() }},
}

// addOwners adds the objects to a profile of faults. Their stacks end at the call
// site, as those of a heap profile do, so that it leads pprof's lists and ioctl does not.
func addOwners(p *profile.Profile, r *report.Report, locate func(trace.Frame) *profile.Location) {
	faultValues := len(p.SampleType)
	for i := range ownerValues {
		p.SampleType = append(p.SampleType, &profile.ValueType{Type: ownerValues[i].Type, Unit: ownerValues[i].Unit})
	}
	for _, sample := range p.Sample {
		sample.Value = append(sample.Value, make([]int64, len(ownerValues))...)
	}
	for i := range r.OwnerSamples {
		s := &r.OwnerSamples[i]
		sample := &profile.Sample{Value: make([]int64, faultValues), Label: printableLabels(map[string]string{"object": s.Object.String(), "via": s.Stack.Via()})}
		for i := range ownerValues {
			sample.Value = append(sample.Value, ownerValues[i].of(s))
		}
		frames := framesOf(&report.Sample{Stack: s.Stack})
		if s.Stack.CallSite() != "" {
			frames = frames[s.Stack.Site:]
		}
		for _, frame := range frames {
			sample.Location = append(sample.Location, locate(frame))
		}
		p.Sample = append(p.Sample, sample)
	}
}
