package inguest

import (
	"fmt"
	"testing"

	"qtrace/test/harness"
)

func TestTheReportNamesTheCgroup(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	const group = "/sys/fs/cgroup/store.service"
	g.Run("mkdir " + group)
	g.Undo("rmdir " + group)
	m := g.Machine()
	w := m.StartTarget("echo $$ >" + group + "/cgroup.procs; " + harness.RunToReport + "-- strain")
	w.Do("child 1 0")
	m.Run(fmt.Sprintf("qtrace ls -p %d --format json -o listed.json", w.ID))
	w.Finish(0)
	for _, name := range []string{"report.json", "listed.json"} {
		for i, p := range m.Report(name).Processes {
			if p.Cgroup != "/store.service" {
				t.Errorf("%s: process %d is in the cgroup %q", name, i, p.Cgroup)
			}
		}
	}
}
