package inguest

import (
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// Some queues and registrations are older than the trace, some older than the snapshot, and some come and go in it.
func TestWideSnapshotWithADevice(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("multitude")
	m := g.Machine()
	w := m.StartTarget("exec multitude hns_0")
	w.Do("qps 2")
	w.Do("mrs 2")
	tracer := m.Attach("", "--record whole.qt --snapshots spikes", w.ID)
	for began := time.Now(); time.Since(began) < 40*time.Second; time.Sleep(2 * time.Second) {
		w.Do("qps 1")
		w.Do("mrs 1")
	}
	w.Do("churn 3")
	tracer.Signal(syscall.SIGUSR1)
	tracer.Await("_signal.qt: ")
	whole := tracer.Stop(0)
	whole.RequireComplete(t)
	r := harness.RequireSameWindow(t, m.Snapshots("spikes")[0], filepath.Join(m.Dir, "whole.qt"))
	if got := r.Datapath("rq"); got == 0 || got >= whole.Datapath("rq") {
		t.Errorf("the snapshot has %d of %d faults", got, whole.Datapath("rq"))
	}
	harness.Equal(t, "send queues", whole.Count("sq"), r.Count("sq"))
}
