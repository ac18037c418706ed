//go:build arm64guest

package test

import (
	"path/filepath"
	"testing"

	"qtrace/test/guest"
)

const arm64PageBytes = 16 << 10

func TestARM64Guest(t *testing.T) {
	l := bareLab(t, guest.Config{Arch: guest.ARM64Page16K})
	dir := t.TempDir()
	printed(t, 0, "env", "CGO_ENABLED=0", "GOARCH=arm64", "go", "build", "-o", dir, "qtrace/cmd/qtrace")
	l.install(filepath.Join(dir, "qtrace"))
	for _, name := range []string{"lap", "causes"} {
		program, err := guest.BuildARM64Workload(name, dir)
		must(t, err)
		l.install(program)
	}

	l.sub("verify", func(t *testing.T, l *lab) {
		l.set(hugePagesFile, "2")
		reports := verified(t, l.run("qtrace verify --format json").Stdout, verifyScenarios, "")
		checkVerifyCounts(t, reports, 8192, 64, arm64PageBytes)
		// As in erdma before its fix, the block is aligned to 4 KiB and the page is larger.
		if spilled := reports["spill"].ofKind("cq")[0]; spilled.start()%4096 != 0 || spilled.start()%arm64PageBytes == 0 {
			t.Errorf("the block of spill is at %s", spilled.Address)
		}
	})

	l.sub("hns", func(t *testing.T, l *lab) {
		before := traceHNS(l, "", false, arm64PageBytes)
		after := traceHNS(l, guest.NewerRDMACore+"/run/bin/", true, arm64PageBytes)
		compareReports(t, 0, before, after).confirmRingsMoved(t, arm64PageBytes)
	})

	l.sub("causes by kprobes", func(t *testing.T, l *lab) {
		r, result := l.trace("--hooks kprobe", "causes")
		r.requireComplete(t)
		confirmCauses(t, r, result.Stdout)
	})

	l.sub("other providers", func(t *testing.T, l *lab) {
		r, w := l.confirmed("", "lap erdma_0 mlx5_0 mthca0")
		w.confirmHeapIsNamed(t, r)
	})
}
