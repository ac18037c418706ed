package verify

import (
	"slices"

	"qtrace/report"
	"qtrace/trace"
)

// judge takes the outcomes of both passes, in the order of the variants.
func judge(shape Shape, selected []*scenario, traced, timed []outcome, events []trace.Event) *Result {
	r := &Result{Schema: report.Schema, Shape: shape}
	for _, s := range selected {
		n := len(s.variants)
		r.Scenarios = append(r.Scenarios, s.judge(traced[:n], timed[:n], events))
		traced, timed = traced[n:], timed[n:]
	}
	r.OK = r.Verdict() == report.Passed
	return r
}

func (s *scenario) judge(traced, timed []outcome, events []trace.Event) Scenario {
	result := Scenario{Name: s.name, Summary: s.summary, Repeats: []Disturbance{}, Variants: []Variant{}, timed: timed}
	result.Report = replay(events, traced...)
	markWarmed(result.Report, traced)
	result.OK = result.Report.Complete
	for _, o := range slices.Concat(traced, timed) {
		if o.Skipped != "" {
			result.Skipped = o.Skipped
			return result
		}
	}
	for i := range s.variants {
		v := s.variants[i].judge(traced[i], events)
		v.Times = timed[i].Times
		result.Variants = append(result.Variants, v)
		result.OK = result.OK && v.OK
	}
	return result
}

func (v *variant) judge(o outcome, events []trace.Event) Variant {
	result := Variant{Name: v.name, PID: o.PID, Observed: o.Observed, meaning: v.meaning}
	traced := replay(events, o)
	buffers := slices.DeleteFunc(traced.Buffers, func(b report.Buffer) bool { return b.PID != o.PID })
	result.takeFigures(traced, buffers)

	var inBuffers uint64
	for _, w := range o.Windows {
		all, named := w.count(events, o.TID, buffers)
		result.Getrusage = append(result.Getrusage, Check{w.Name, all, w.Faults})
		inBuffers += named
	}
	for _, claim := range v.claims {
		result.Checks = append(result.Checks, claim(&result))
	}
	result.Checks = append(result.Checks,
		Check{"CPU faults that were put down to a buffer", result.Faults.Setup + result.Faults.Datapath, inBuffers},
		Check{"bytes left DONTFORK", o.DontForkLeft, 0})
	result.OK = !slices.ContainsFunc(slices.Concat(result.Getrusage, result.Checks), Check.failed)
	return result
}

func (v *Variant) takeFigures(traced *report.Report, buffers []report.Buffer) {
	v.Datapath, v.Findings = map[trace.Kind]uint64{}, []string{}
	for _, b := range buffers {
		v.Faults.Add(b.Faults)
		v.Datapath[b.Kind] += b.Faults.Datapath
	}
	for _, m := range traced.Madvise {
		switch m.Advice {
		case trace.AdviceDontFork:
			v.DontFork = m.Calls
		case trace.AdviceDoFork:
			v.DoFork = m.Calls
		}
	}
	for _, f := range traced.Findings {
		if !slices.Contains(v.Findings, f.Rule) {
			v.Findings = append(v.Findings, f.Rule)
		}
	}
}

// count returns the faults that the tracer saw a thread take within the window,
// as getrusage counts them, and how many of those the CPU took in the buffers.
// The rest are the Go runtime's own and the kernel's prefaults.
func (w window) count(events []trace.Event, tid int, buffers []report.Buffer) (all, inBuffers uint64) {
	open := false
	for _, event := range events {
		if event.Head().TID != tid {
			continue
		}
		switch e := event.(type) {
		case *trace.Populate:
			if open {
				all += e.Faults
			}
		case *trace.Fault:
			switch {
			case !open:
				open = e.Address == w.Open
			case e.Address == w.Close:
				return all, inBuffers
			default:
				all++
				if slices.ContainsFunc(buffers, func(b report.Buffer) bool { return e.Address-uint64(b.Address) < b.Bytes }) {
					inBuffers++
				}
			}
		}
	}
	return all, inBuffers
}
