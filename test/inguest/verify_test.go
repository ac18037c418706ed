package inguest

import (
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

func TestVerifyInGuest(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux61, func(t *testing.T, g *harness.Guest) {
		g.Set(hugePagesFile, "4")
		g.Set("/sys/kernel/mm/transparent_hugepage/enabled", "always")
		reports := harness.ParseVerify(t, g.Run("qtrace verify --format json --depth 1024 --entry-size 1024").Stdout, harness.VerifyScenarios, "")
		harness.CheckVerifyCounts(t, reports, 1024, 1024, 4096)
		setup := 0
		for _, b := range reports["huge"].Buffers {
			setup += b.Faults.Setup
		}
		// The CQ and the SRQ share a huge page, and the QP fills one.
		if setup != 1024+2 {
			t.Errorf("4 MiB of base pages and of huge pages took %d faults", setup)
		}
	})
}

// The guest is the one machine that is known to have no huge pages.
func TestVerifySkips(t *testing.T) {
	out := harness.NewGuest(t, harness.AnyKernel).Run("qtrace verify huge").Stdout
	harness.Must(t, harness.Match(out, `^Nothing was verified; huge skipped`, `skipped +.*vm.nr_hugepages`))
}
