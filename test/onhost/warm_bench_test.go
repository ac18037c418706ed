package onhost

import (
	"slices"
	"testing"

	"qtrace/test/harness"
)

// warmedRingPages holds 8,192 entries of 64 bytes, as the send queue of `lap` does.
var warmedRingPages = 8192 * 64 / ringPageBytes

func percentileOfInts(values []int, percent int) float64 {
	slices.Sort(values)
	return float64(values[(len(values)-1)*percent/100])
}

// BenchmarkWarmFirstLap times each post of a new ring's first lap, with no tracer attached.
// It reports the medians, over the rings, of the lap's p99, worst post and faults.
func BenchmarkWarmFirstLap(b *testing.B) {
	for _, c := range []struct{ name, memory string }{{"cold", "plain"}, {"MAP_POPULATE", "populated"}, {"warm", "plain"}} {
		b.Run(c.name, func(b *testing.B) {
			m, w := startColdRing(b, "exec ")
			var faults, p99, worst []int
			for b.Loop() {
				ring := w.Do("ring %s %d", c.memory, warmedRingPages)
				if c.name == "warm" {
					m.Warm(0, "", w.ID)
				} else { // so that caches and clocks are in the same state
					m.Warm(0, "--dry-run", w.ID)
				}
				faults, p99, worst = append(faults, w.Do("post %d", ring)), append(p99, w.Do("p99")), append(worst, w.Do("worst"))
				w.Do("free %d", ring)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentileOfInts(faults, 50), "faults")
			b.ReportMetric(percentileOfInts(p99, 50), "p99-ns")
			b.ReportMetric(percentileOfInts(worst, 50), "worst-ns")
		})
	}
}

// BenchmarkWarmDelay has the workload itself time how long --warm takes, from just before it
// announces a ring, or forks, until its pagemap shows every page as warm.
func BenchmarkWarmDelay(b *testing.B) {
	for _, occasion := range []string{"new", "fork"} {
		b.Run(occasion, func(b *testing.B) {
			_, w := startColdRing(b, harness.RunToReport+"--warm -- ")
			var delays []int
			for b.Loop() {
				ring := w.Do("timed plain %d", warmedRingPages)
				if occasion == "fork" {
					w.Do("timed-fork %d", ring)
					w.Do("reap")
				}
				delays = append(delays, w.Do("delay"))
				w.Do("free %d", ring)
			}
			w.Finish(0)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percentileOfInts(delays, 50)/1000, "p50-µs")
			b.ReportMetric(percentileOfInts(delays, 99)/1000, "p99-µs")
			b.ReportMetric(percentileOfInts(delays, 100)/1000, "worst-µs")
		})
	}
}
