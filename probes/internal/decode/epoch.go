package decode

import "time"

// ResetClock makes this moment time 0, and returns the time that it had before.
func (d *Decoder) ResetClock() time.Duration {
	elapsed := d.Now(0).Time
	d.epoch += uint64(elapsed)
	return elapsed
}

// Epoch is the stamp of time 0.
func (d *Decoder) Epoch() uint64 { return d.epoch }
