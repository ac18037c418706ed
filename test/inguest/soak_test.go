package inguest

import (
	"testing"

	"qtrace/test/harness"
)

// An emulated guest is too slow to fill every cache, so the long soak is on the host.
func TestWideServeRecoversFromLossesAmongRegistrations(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("churn")
	m := g.Machine()
	samples := harness.Soak{Steps: 3, Rounds: 8, Storm: 1, Flood: 20_000, Flags: "--hooks tracepoint --ring-size 4M", Device: "rxe0"}.Run(m)
	harness.RequireLevel(m, "descriptors", samples, func(s harness.SoakSample) float64 { return s.Descriptors }, 1, 4)
}
