package inguest

import (
	"slices"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// leastCapabilities are those that docs/production.md names.
var leastCapabilities = []string{"bpf", "perfmon", "sys_ptrace"}

func TestLeastCapabilities(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux61, func(t *testing.T, g *harness.Guest) {
		g.Workloads("lap")
		g.Run("chmod a+rw /dev/infiniband/*")
		m := g.Machine()
		least := harness.AsNobody(leastCapabilities...)

		g.Set("/proc/sys/kernel/perf_event_paranoid", "3")
		harness.Must(t, harness.Match(m.Doctor(3, least+harness.DoctorCommand), `^failed perf: kernel.perf_event_paranoid is above 2`))
		g.Set("/proc/sys/kernel/perf_event_paranoid", "2")
		for _, capabilities := range [][]string{{"perfmon", "sys_ptrace"}, {"bpf", "sys_ptrace"}} {
			harness.Must(t, harness.Match(m.Doctor(3, harness.AsNobody(capabilities...)+harness.DoctorCommand), `^failed privileges`))
		}

		// Linux 5.10 charges BPF memory to the memlock limit. Attach and run each try one remedy.
		forAttach, forRun := least, least
		if g.Kernel.Series == guest.Linux510 {
			harness.Must(t, harness.Match(m.Doctor(3, lowMemlock+least+harness.DoctorCommand), `^failed probes: .*memlock limit; .*CAP_SYS_RESOURCE.*ulimit -l`))
			forAttach = lowMemlock + harness.AsNobody(append(slices.Clone(leastCapabilities), "sys_resource")...)
			forRun = "prlimit --memlock=unlimited " + least
		}

		// The target is root's.
		lap := g.Start(harness.Witnessed + "lap -w hns_0 mlx5_0")
		lap.Await("ready")
		tracer := m.Attach(forAttach, "", lap.PID())
		lap.Input("\n")
		r := tracer.Ended(0)
		w := g.ReadWitness()
		w.Check(t, r)
		w.CheckHeapIsNamed(t, r)

		m.Run(forRun + "qtrace run --format json -o report.json -- lap hns_0 mlx5_0")
		run := m.Report(harness.ReportFile)
		run.RequireComplete(t)
		harness.Equal(t, "faults under run, against attach", datapathByKind(r), datapathByKind(run))
	})
}

// lowMemlock goes before a command, and gives it the kernel's default limit from before Linux 5.16.
const lowMemlock = "prlimit --memlock=65536 "

// Linux 5.10 charges qtrace's maps to the limit, so qtrace lifts it.
// The command must not gain by that, since the limit decides what it can register.
func TestTheCommandKeepsALowMemlockLimit(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{Series: guest.Linux510})
	g.Workloads("lap")
	m := g.Machine()
	limits := m.Run("ulimit -l 64; " + harness.RunToReport + "-- " +
		harness.Sequence("grep locked /proc/self/limits", harness.Witnessed+"lap -d 1024 hns_0"))
	harness.Must(t, harness.Match(limits, `^Max locked memory +65536 +65536 `))
	g.ReadWitness().Check(t, m.Report(harness.ReportFile))
}

// Lockdown cannot be undone, so this guest is for it alone.
func TestWideDoctorOnDevicesAndLockdown(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{KernelArgs: "qtrace.lockdown"})
	t.Cleanup(func() { harness.Must(t, g.Close()) })
	m := g.Machine()
	g.Run("rmmod standin && insmod /run/standin.ko pvrdma=1 && mount -t securityfs none /sys/kernel/security")
	harness.Must(t, harness.Match(m.Doctor(0, harness.DoctorCommand), `^ok hooks: fentry`, `^ok lockdown: none`,
		`^ok rdma: rxe0: the rings of rxe are named`, `^ok rdma: hns_0`, `^ok rdma: mlx5_0`, `^limited rdma: vmw_pvrdma0: no table`))

	g.Run("echo integrity >/sys/kernel/security/lockdown")
	harness.Must(t, harness.Match(m.Doctor(0, harness.DoctorCommand), `^ok lockdown: integrity`, `^ok rdma: hns_0`))

	g.Run("echo confidentiality >/sys/kernel/security/lockdown")
	harness.Must(t, harness.Match(m.Doctor(3, harness.DoctorCommand), `^failed lockdown: .*lockdown=integrity`))
	harness.Must(t, harness.Match(g.Expect(125, "qtrace run -- true").Stderr, `\Aqtrace: the kernel is in lockdown.*\n\z`))
}
