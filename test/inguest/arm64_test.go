package inguest

import (
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

const arm64PageBytes = 16 << 10

func TestWideARM64(t *testing.T) {
	g := harness.NewBareGuest(t, guest.Config{Arch: guest.ARM64Page16K})
	dir := t.TempDir()
	harness.Run(t, 0, "env", "CGO_ENABLED=0", "GOARCH=arm64", "go", "build", "-o", dir, "qtrace/cmd/qtrace")
	g.Install(filepath.Join(dir, "qtrace"))
	for _, name := range []string{"lap", "causes"} {
		program, err := guest.BuildARM64Workload(name, dir)
		harness.Must(t, err)
		g.Install(program)
	}

	g.Sub("verify", func(t *testing.T, g *harness.Guest) {
		g.Set(hugePagesFile, "2")
		reports := harness.ParseVerify(t, g.Run("qtrace verify --format json").Stdout, harness.VerifyScenarios, "")
		harness.CheckVerifyCounts(t, reports, 8192, 64, arm64PageBytes)
		// As in erdma before its fix, the block is aligned to 4 KiB and the page is larger.
		if spilled := reports["spill"].OfKind("cq")[0]; spilled.Start()%4096 != 0 || spilled.Start()%arm64PageBytes == 0 {
			t.Errorf("the block of spill is at %s", spilled.Address)
		}
	})

	g.Sub("hns", func(t *testing.T, g *harness.Guest) {
		before := traceHNS(g, "", false, arm64PageBytes)
		after := traceHNS(g, guest.NewerRDMACore+"/run/bin/", true, arm64PageBytes)
		c := harness.CompareReports(t, 0, before, after)
		// The newer build touches its wrid arrays, and qtrace does not name all of those that never fault.
		c.Warnings = slices.DeleteFunc(c.Warnings, regexp.MustCompile(`^AFTER names fewer buffers \(\d+ × wrid, then \d+\)`).MatchString)
		c.CheckRingsMoved(t, arm64PageBytes)
	})

	g.Sub("causes by kprobes", func(t *testing.T, g *harness.Guest) {
		r, result := g.Trace("--hooks kprobe", "causes")
		r.RequireComplete(t)
		harness.CheckCauses(t, r, result.Stdout)
	})

	g.Sub("other providers", func(t *testing.T, g *harness.Guest) {
		r, w := g.TraceWitnessed("", "lap erdma_0 mlx5_0 mthca0")
		w.CheckHeapIsNamed(t, r)
	})
}
