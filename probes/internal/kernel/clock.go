package kernel

import (
	"math"
	"time"
)

// setClock pairs Go's clock with the one that stamps the records. The thread
// may be preempted between the two readings, so the closest pair of several counts.
func (k *Kernel) setClock() error {
	const tries = 5
	closest := time.Duration(math.MaxInt64)
	for range tries {
		before := time.Now()
		if _, err := k.run(CommandSelf, 0, 0, 0); err != nil {
			return err
		}
		if after := time.Now(); after.Sub(before) < closest {
			closest, k.opened, k.clockAt = after.Sub(before), after, k.shared.Word
		}
	}
	return nil
}

// Now reads the clock that stamps the records, which a time namespace does not shift.
func (k *Kernel) Now() uint64 { return k.clockAt + uint64(time.Since(k.opened)) }

// Wall returns the time of day of a stamp.
func (k *Kernel) Wall(stamp uint64) time.Time { return k.opened.Add(time.Duration(stamp - k.clockAt)) }
