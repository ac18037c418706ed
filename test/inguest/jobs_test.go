package inguest

import (
	"slices"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
	"qtrace/test/harness"
)

// mpiTransports are the ways in which Open MPI reaches soft-RoCE, by what its calls come through.
var mpiTransports = map[string]string{
	"MPI, UCX": "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self " +
		"-x UCX_TLS=rc_verbs,ud_verbs,self -x UCX_NET_DEVICES=rxe0:1",
	"MPI": "--mca pml ob1 --mca btl self,openib --mca btl_openib_allow_ib 1 --mca btl_openib_cpc_include rdmacm " +
		"--mca btl_openib_receive_queues P,65536,32,16,8 --mca btl_openib_warn_no_device_params_found 0",
	"MPI, libfabric": "--mca pml cm --mca mtl ofi --mca btl self --mca mtl_ofi_provider_include 'verbs;ofi_rxm' -x FI_PROVIDER='verbs;ofi_rxm'",
}

func TestWideOpenMPIOnSoftRoCE(t *testing.T) {
	need.Program(t, "mpirun")
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("mpiswap")
	removeStandin(g)
	g.Set("/proc/sys/kernel/hostname", "guest") // mpirun refuses "(none)"
	for via, flags := range mpiTransports {
		g.Sub(via, func(t *testing.T, g *harness.Guest) {
			r, result := g.Trace(harness.LargeRing+"--hooks tracepoint --fail-on error",
				"mpirun --allow-run-as-root --oversubscribe --bind-to none --timeout 400 --mca mpi_yield_when_idle 1 -np 2 "+flags+" mpiswap")
			t.Log(harness.Replay(t, g.Dir+"/"+harness.RecordingFile))
			if r.RequireComplete(t); result.Status != 0 {
				t.Fatal(result)
			}
			checkAlarmsAreKnown(t, r, "")
			calls := controlCalls(r, recordedEvents(g), "mpiswap")
			if !slices.ContainsFunc(calls, func(c objectEvent) bool {
				return c.Action == "register" && c.Bytes >= 1<<20 && c.CallSite == "swap_messages" && c.Via == via
			}) {
				t.Errorf("no large message was registered in swap_messages through %s: %+v", via, calls)
			}
		})
	}
}

func TestWideFioOnSoftRoCE(t *testing.T) {
	need.Program(t, "fio")
	g := harness.NewGuest(t, guest.Config{})
	const fio = "fio --ioengine=rdma --port=8998 --bs=64k --size=4m --iodepth=4 "
	var script []string
	for _, verb := range []string{"write", "read", "send"} {
		script = append(script, fio+"--name=server --rw=read --bindname=192.0.2.1 & server=$!", awaitCMListener,
			fio+"--name=client --rw=write --hostname=192.0.2.1 --verb="+verb, "wait $server")
	}
	r, result := g.Trace(harness.LargeRing+"--hooks tracepoint --fail-on error", harness.Sequence(script...))
	t.Log(harness.Replay(t, g.Dir+"/"+harness.RecordingFile))
	if r.RequireComplete(t); result.Status != 0 {
		t.Fatal(result)
	}
	checkAlarmsAreKnown(t, r, "")
	harness.Equal(t, "QPs", 6, r.Count("sq"))
}
