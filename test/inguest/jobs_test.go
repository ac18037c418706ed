package inguest

import (
	"slices"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
	"qtrace/test/harness"
)

func TestWideOpenMPIOnSoftRoCE(t *testing.T) {
	need.Program(t, "mpirun")
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("mpiswap")
	removeStandin(g)
	g.Set("/proc/sys/kernel/hostname", "guest") // mpirun refuses "(none)"
	// UCX connects over UD, for which it needs the GID of the IPv4 address, and must not check it in what soft-RoCE delivers.
	r, result := g.Trace(harness.LargeRing+"--hooks tracepoint --fail-on error",
		"mpirun --allow-run-as-root --oversubscribe --bind-to none --timeout 150 -np 2 --mca mpi_yield_when_idle 1 "+
			"--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self --mca osc ^ucx -x UCX_TLS=rc_verbs,ud_verbs,self "+
			"-x UCX_NET_DEVICES=rxe0:1 -x UCX_UD_VERBS_ETH_DGID_CHECK=n -x UCX_UD_VERBS_RX_QUEUE_LEN=256 -x UCX_IB_GID_INDEX=1 "+
			"-x UCX_RC_VERBS_RX_QUEUE_LEN=256 mpiswap")
	if r.RequireComplete(t); result.Status != 0 {
		t.Fatal(result)
	}
	checkAlarmsAreKnown(t, r, "")
	calls := controlCalls(r, recordedEvents(g), "mpiswap")
	if !slices.ContainsFunc(calls, func(c objectEvent) bool {
		return c.Action == "register" && c.Bytes >= 1<<20 && c.CallSite == "swap_messages" && c.Via == "MPI, UCX"
	}) {
		t.Errorf("no large message was registered in swap_messages through MPI and UCX: %+v", calls)
	}
}

func TestWideFioOnSoftRoCE(t *testing.T) {
	need.Program(t, "fio")
	g := harness.NewGuest(t, guest.Config{})
	const fio = "fio --ioengine=rdma --port=8998 --bs=64k --size=1m --thread --clocksource=clock_gettime "
	r, result := g.Trace(harness.LargeRing+"--hooks tracepoint --fail-on error", harness.Sequence(
		fio+"--name=server --rw=read & server=$!", awaitCMListener,
		fio+"--name=client --rw=write --hostname=192.0.2.1 --verb=write", "wait $server"))
	if r.RequireComplete(t); result.Status != 0 {
		t.Fatal(result)
	}
	checkAlarmsAreKnown(t, r, "")
	harness.Equal(t, "QPs", 2, r.Count("sq"))
}
