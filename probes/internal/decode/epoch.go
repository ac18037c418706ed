package decode

import "time"

// ResetClock makes this moment time 0, and returns the time that it had before.
func (d *Decoder) ResetClock() time.Duration {
	elapsed := d.Now(0).Time
	d.epoch += uint64(elapsed)
	return elapsed
}
