package onhost

import (
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

func TestMadviseThroughIOUring(t *testing.T) {
	harness.Workload(t, "uring")
	m := harness.Host(t)
	if result := m.Start("uring").Wait(); result.Status == 77 {
		need.Skip(t, "needs io_uring: "+result.Stderr)
	}
	harness.CheckUring(m, "auto")
}
