package report

import (
	"cmp"
	"math"
	"slices"
	"time"

	"golang.org/x/perf/benchmath"

	"qtrace/trace"
)

// Quantity names a figure of a whole run.
type Quantity string

// The quantities that a comparison measures.
const (
	QuantityDatapathFaults Quantity = "datapath-faults"
	QuantityStall          Quantity = "stall"
	QuantitySetupTime      Quantity = "setup-time"
	QuantityForkTime       Quantity = "fork-time"
	QuantityRegistrations  Quantity = "registrations"
	QuantityRegisterTime   Quantity = "registration-time" // to register and to deregister
	QuantityDeviceFaults   Quantity = "device-faults"
	QuantityDeviceStall    Quantity = "device-stall"
	QuantityPinned         Quantity = "pinned-memory" // the most at once
	QuantityResident       Quantity = "resident-memory"
	QuantityPeakMemory     Quantity = "peak-memory"
)

// Unit is what a [Measure] is counted in.
type Unit string

// The units.
const (
	UnitCount       Unit = "count"
	UnitNanoseconds Unit = "ns"
	UnitBytes       Unit = "bytes"
)

// Certainty says how far the difference in a [Measure] can be trusted.
type Certainty string

// The degrees of certainty.
const (
	CertaintyOneRun      Certainty = "one-run"         // a side has one run, so its noise is not known
	CertaintyExact       Certainty = "exact"           // it is no time, and the runs of each side agree
	CertaintySignificant Certainty = "significant"     // p is at most 0.05
	CertaintyNoise       Certainty = "not-significant" // it is above that
	CertaintyTooFewRuns  Certainty = "too-few-runs"    // no difference could be significant
)

// Measure is one quantity, before and after.
type Measure struct {
	What      Quantity  `json:"what"`
	Unit      Unit      `json:"unit"`
	Before    Estimate  `json:"before"`
	After     Estimate  `json:"after"`
	P         float64   `json:"p"` // of the Mann-Whitney U test; 1 for one run
	Certainty Certainty `json:"certainty"`
}

// Estimate is the median of some runs, and an interval in which the true median lies.
type Estimate struct {
	Median uint64 `json:"median"`
	Low    uint64 `json:"low"`
	High   uint64 `json:"high"`
	// Confidence is at least 0.95 from six runs on. With fewer the interval takes in all runs, and it is lower.
	Confidence float64 `json:"confidence"`
}

// Measure returns the measure of a quantity, unless it was 0 on both sides or a side could not show it.
func (c *Comparison) Measure(what Quantity) (Measure, bool) {
	if at := slices.IndexFunc(c.Measures, func(m Measure) bool { return m.What == what }); at >= 0 {
		return c.Measures[at], true
	}
	return Measure{}, false
}

// figures are the quantities that one run could show.
type figures map[Quantity]uint64

var quantities = []struct {
	what Quantity
	unit Unit
}{
	{QuantityDatapathFaults, UnitCount}, {QuantityStall, UnitNanoseconds}, {QuantitySetupTime, UnitNanoseconds},
	{QuantityForkTime, UnitNanoseconds}, {QuantityRegistrations, UnitCount}, {QuantityRegisterTime, UnitNanoseconds},
	{QuantityDeviceFaults, UnitCount}, {QuantityDeviceStall, UnitNanoseconds},
	{QuantityPinned, UnitBytes}, {QuantityResident, UnitBytes}, {QuantityPeakMemory, UnitBytes},
}

func nanoseconds(d time.Duration) uint64 { return uint64(max(0, d)) }

// hasOwners is false for a listing, and for a trace that did not watch the calls.
func (r *Report) hasOwners() bool {
	return r.lacks(EvidenceEvents) == "" && r.lacks(EvidenceControlCalls) == "" && len(r.Owners) > 0
}

// figuresOf takes pinned memory from the owners only if all runs have them, so that both sides count it alike.
func figuresOf(r *Report, allHaveOwners bool) figures {
	buffers := buffersOf(r)
	total := totalsOf(r, buffers)
	f := figures{QuantityDatapathFaults: datapathOf(r, totalsByKind(r)), QuantityResident: total.ResidentBytes}
	if peak := peakMemory(r); peak > 0 {
		f[QuantityPeakMemory] = peak
	}
	if r.Latency {
		f[QuantityStall], f[QuantitySetupTime] = nanoseconds(total.Stall), nanoseconds(total.SetupTime)
	}
	// No fork at all is known only of a trace that timed everything.
	if forks := r.Time.Of(trace.ActivityFork); forks.Count > 0 || r.Time.Total > 0 && len(r.Time.Unseen) == 0 {
		f[QuantityForkTime] = nanoseconds(forks.Total)
	}
	if r.hasOwners() {
		var sum Owner
		for i := range r.Owners {
			if o := &r.Owners[i]; o.Object == trace.ObjectMR {
				sum.Add(o)
			}
		}
		f[QuantityRegistrations], f[QuantityRegisterTime] = sum.Created, nanoseconds(sum.CreateTime+sum.DestroyTime)
	}
	if r.lacks(EvidenceEvents) == "" && r.lacks(EvidenceDeviceFaults) == "" {
		f[QuantityDeviceFaults], f[QuantityDeviceStall] = 0, 0
		for _, b := range buffers {
			if f[QuantityDeviceFaults] += b.DeviceFaults; b.OnDemand != nil {
				f[QuantityDeviceStall] += nanoseconds(b.OnDemand.Stall)
			}
		}
	}
	if allHaveOwners && !r.Scope.NarrowsBuffers() { // narrowing a saved report leaves Pinned as it is
		f[QuantityPinned] = r.Pinned.Peak()
	} else {
		f[QuantityPinned] = PeakBytes(slices.DeleteFunc(buffers, func(b *Buffer) bool { return !b.Pinned }))
	}
	return f
}

func measure(before, after []*Report) []Measure {
	allHaveOwners := !slices.ContainsFunc(slices.Concat(before, after), func(r *Report) bool { return !r.hasOwners() })
	var sides [2][]figures
	for i, runs := range [][]*Report{before, after} {
		for _, r := range runs {
			sides[i] = append(sides[i], figuresOf(r, allHaveOwners))
		}
	}
	measures := []Measure{}
	for _, q := range quantities {
		var values [2][]uint64
		for i, side := range sides {
			for _, f := range side {
				if value, shown := f[q.what]; shown {
					values[i] = append(values[i], value)
				}
			}
		}
		if len(values[0]) == len(before) && len(values[1]) == len(after) && max(slices.Max(values[0]), slices.Max(values[1])) > 0 {
			m := compareValues(q.unit, values[0], values[1])
			m.What = q.what
			measures = append(measures, m)
		}
	}
	return measures
}

func sampleOf(values []uint64) *benchmath.Sample {
	floats := make([]float64, len(values))
	for i, value := range values {
		floats[i] = float64(value)
	}
	return benchmath.NewSample(floats, &benchmath.DefaultThresholds)
}

func estimate(values []uint64) Estimate {
	e := Estimate{Low: slices.Min(values), High: slices.Max(values), Confidence: 1 - math.Exp2(float64(1-len(values)))}
	summary := benchmath.AssumeNothing.Summary(sampleOf(values), 0.95)
	within := func(value float64) uint64 { return min(max(uint64(math.Round(value)), e.Low), e.High) }
	if e.Median = within(summary.Center); len(summary.Warnings) == 0 { // or else the interval has no bounds
		e.Low, e.High, e.Confidence = within(summary.Lo), within(summary.Hi), summary.Confidence
	}
	return e
}

func allEqual(values []uint64) bool { return slices.Min(values) == slices.Max(values) }

func compareValues(unit Unit, before, after []uint64) Measure {
	m := Measure{Unit: unit, Before: estimate(before), After: estimate(after), P: 1, Certainty: CertaintyOneRun}
	if min(len(before), len(after)) == 1 {
		return m
	}
	test := benchmath.AssumeNothing.Compare(sampleOf(before), sampleOf(after))
	switch m.P = min(test.P, 1); {
	case unit != UnitNanoseconds && allEqual(before) && allEqual(after):
		m.Certainty = CertaintyExact
	case test.P <= test.Alpha:
		m.Certainty = CertaintySignificant
	case leastP(len(before), len(after)) > test.Alpha:
		m.Certainty = CertaintyTooFewRuns
	default:
		m.Certainty = CertaintyNoise
	}
	return m
}

// leastP is the U test's result for samples that do not overlap: two of all the orders that they could be in.
func leastP(n, m int) float64 {
	p := 2.0
	for i := 1; i <= n; i++ {
		p *= float64(i) / float64(m+i)
	}
	return p
}

// medianRun returns the run in the middle by data-path faults, and then by their time.
func medianRun(runs []*Report) *Report {
	if len(runs) == 1 {
		return runs[0]
	}
	type ranked struct {
		*Report
		figures
	}
	all := make([]ranked, len(runs))
	for i, r := range runs {
		all[i] = ranked{r, figuresOf(r, false)}
	}
	slices.SortStableFunc(all, func(x, y ranked) int {
		return cmp.Or(cmp.Compare(x.figures[QuantityDatapathFaults], y.figures[QuantityDatapathFaults]), cmp.Compare(x.figures[QuantityStall], y.figures[QuantityStall]))
	})
	return all[len(all)/2].Report
}
