package timeline

import "time"

// Level keeps the highest that a value was in each step, with the steps of a [Timeline]. The zero value is ready for use.
type Level struct {
	doublings int
	last      int // the step of the latest change
	now       uint64
	highest   [maxBuckets]uint64
}

// Set gives the value from time t on. Before time 0 only the last one counts.
func (l *Level) Set(t time.Duration, value uint64) {
	l.advance(t)
	l.now, l.highest[l.last] = value, max(value, l.highest[l.last])
	if t < 0 && l.last == 0 {
		l.highest[0] = value
	}
}

// advance carries the value forward to time t. A time that steps back stays in the latest step.
func (l *Level) advance(t time.Duration) {
	steps := max(0, t) / firstStep
	for steps>>l.doublings >= maxBuckets {
		l.carryTo(maxBuckets - 1)
		var wider [maxBuckets]uint64
		for i, value := range l.highest {
			wider[i/2] = max(wider[i/2], value)
		}
		l.highest, l.last, l.doublings = wider, l.last/2, l.doublings+1
	}
	l.carryTo(int(steps >> l.doublings))
}

func (l *Level) carryTo(step int) {
	for l.last < step {
		l.last++
		l.highest[l.last] = l.now
	}
}

// Until returns the step, and the highest value in each up to time end. It does not change l.
func (l *Level) Until(end time.Duration) (step time.Duration, highest []uint64) {
	clone := *l
	clone.advance(end)
	return firstStep << clone.doublings, clone.highest[:clone.last+1]
}
