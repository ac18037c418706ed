package onhost

import (
	"flag"
	"testing"
	"time"

	"qtrace/test/harness"
)

var soakLength = flag.Duration("soak", 30*time.Minute, "how long TestWideServeStaysFlat churns")

func TestServeRecoversFromLosses(t *testing.T) {
	m := harness.Host(t)
	harness.Workload(t, "churn")
	harness.Soak{Steps: 2, Rounds: 4, Storm: 1, Flood: 40_000, Flags: "--ring-size 4M"}.Run(m)
}

func TestWideServeStaysFlat(t *testing.T) {
	const steps, roundsEachSecond = 30, 10
	m := harness.Host(t)
	harness.Workload(t, "churn")
	step := *soakLength / steps
	samples := harness.Soak{Steps: steps, Step: step, Rounds: int(roundsEachSecond * step.Seconds()), Storm: 200_000, Flood: 150_000}.Run(m)
	harness.RequireLevel(m, "MiB", samples, func(s harness.SoakSample) float64 { return s.MiB }, 1.05, 0)
	harness.RequireLevel(m, "descriptors", samples, func(s harness.SoakSample) float64 { return s.Descriptors }, 1, 16)
	// Other work on the machine changes CPU times too, through the caches.
	harness.RequireLevel(m, "ns for a fault of a storm", samples, func(s harness.SoakSample) float64 { return s.FaultNS }, 1.3, 0)
	harness.RequireLevel(m, "ns of serve for a fault on the queue", samples, func(s harness.SoakSample) float64 { return s.TracerNS }, 1.3, 0)
}
