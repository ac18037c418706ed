package report

import (
	"cmp"
	"slices"
	"time"
)

// Counts and bytes are ranked against time by about what they cost.
const (
	costOfFault        = 2 * time.Microsecond
	costOfDeviceFault  = 100 * time.Microsecond
	costOfRegistration = 20 * time.Microsecond
	costOfMiB          = time.Millisecond // to fault it in and pin it
)

// rulesOfTime are the rules whose findings bear out a change in a time.
var rulesOfTime = map[Quantity][]string{
	QuantityForkTime:     {RuleForkStall},
	QuantityRegisterTime: {RuleRegisterSlow, RuleRegisterChurn},
}

// leading returns the quantities that changed by more than noise, the most important first.
// Stall, set-up time and resident memory follow from the faults, and are not among them.
func (c *Comparison) leading() []Quantity {
	weights, leading := map[Quantity]float64{}, []Quantity{}
	for _, m := range c.Measures {
		if weight := c.weigh(m); weight > 0 {
			weights[m.What], leading = weight, append(leading, m.What)
		}
	}
	slices.SortStableFunc(leading, func(x, y Quantity) int { return cmp.Compare(weights[y], weights[x]) })
	return leading
}

// weigh gives the change in m as nanoseconds, or 0 if it is not worth a mention.
func (c *Comparison) weigh(m Measure) float64 {
	if m.Certainty == CertaintyNoise {
		return 0
	}
	less, more := float64(min(m.Before.Median, m.After.Median)), float64(max(m.Before.Median, m.After.Median))
	change := more - less
	switch {
	case m.What == QuantityDatapathFaults:
		return change * c.timeOfEach(m, QuantityStall, costOfFault)
	case change < more/10:
		return 0
	case m.What == QuantityDeviceFaults:
		return change * c.timeOfEach(m, QuantityDeviceStall, costOfDeviceFault)
	case m.What == QuantityRegistrations && change >= 10:
		return change * float64(costOfRegistration)
	case m.What == QuantityPinned && change >= 1<<20:
		return change / (1 << 20) * float64(costOfMiB)
	case rulesOfTime[m.What] == nil:
		return 0
	}
	isBorneOut := slices.ContainsFunc(slices.Concat(c.New, c.Resolved), func(f Finding) bool { return slices.Contains(rulesOfTime[m.What], f.Rule) })
	// One preemption can multiply a short time. Without repeats or a finding, only a gross change leads.
	switch {
	case m.Certainty == CertaintySignificant && change >= float64(100*time.Microsecond),
		isBorneOut && more >= 1.5*less, change >= float64(50*time.Millisecond) && more >= 5*less:
		return change
	case change >= float64(5*time.Millisecond) && more >= 3*less:
		return 1
	}
	return 0
}

// timeOfEach is the mean time of a fault on the side that has more, or usual if they were not timed.
func (c *Comparison) timeOfEach(faults Measure, stall Quantity, usual time.Duration) float64 {
	total, _ := c.Measure(stall)
	count, spent := faults.Before.Median, total.Before.Median
	if faults.After.Median > count {
		count, spent = faults.After.Median, total.After.Median
	}
	return max(float64(usual), float64(spent)/float64(max(1, count)))
}
