package inguest

import (
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

func TestCausesWithSwap(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux612, func(t *testing.T, g *harness.Guest) {
		g.Workloads("causes")
		g.Run("modprobe zram && echo 64M >/sys/block/zram0/disksize && mkswap /dev/zram0 && swapon /dev/zram0")
		g.Undo("swapoff /dev/zram0 && rmmod zram")
		r, result := g.Trace("", "causes swap")
		r.RequireComplete(t)
		harness.CheckCauses(t, r, result.Stdout)
		harness.Must(t, harness.Match(result.Stdout, `^swap [1-9]`))
	})
}
