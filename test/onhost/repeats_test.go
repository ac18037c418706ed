package onhost

import (
	"testing"

	"qtrace/test/harness"
)

func TestDiffOfRepeats(t *testing.T) {
	harness.Workload(t, "announced")
	m := harness.Host(t)
	m.Run("for v in plain populated; do mkdir $v; for i in 1 2; do qtrace run --record $v/$i.qt -o $v-$i.json -- announced $v; done; done")
	for _, sides := range []string{"plain populated", "plain/*.qt populated/*.qt", "plain-*.json populated-*.json"} {
		wantEnd(t, m, "qtrace diff --fail-on regression,new-finding --repeats "+sides, 0, "fell from 64 to 0", "2 runs before and 2 after", "resolved +datapath-fault")
	}
	wantEnd(t, m, "qtrace diff plain populated", 0, "fell from 128 to 0", "one run")
	wantEnd(t, m, "qtrace diff --repeats populated plain --fail-on new-finding --format commit", 3, "medians of 2 and 2 runs", "new finding: datapath-fault")
	wantEnd(t, m, "qtrace diff plain populated --device mlx5_0", 1, "no RDMA device was traced")
	wantEnd(t, m, "qtrace run --format commit -- true", 2, "use it with qtrace diff")
}

// The tests of alloctest fault on a ring on purpose, and NoFaults counts 8 faults there.
func TestGoTestsRunUnderQtrace(t *testing.T) {
	m := harness.Host(t)
	harness.Run(t, 1, "go", "test", "-vet=off", "-run=TestNamesTheBuffer", "qtrace/alloc/alloctest",
		"-exec", harness.Qtrace(t)+" run --fail-on datapath-fault -o "+m.Dir+"/report.json --")
	r := m.Report("report.json")
	harness.Equal(t, "faults on the ring", 8, r.Datapath("sq"))
	harness.Must(t, harness.Match(string(r.Raw), `"command_status": 0`))
}
