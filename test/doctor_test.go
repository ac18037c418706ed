package test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"qtrace/test/guest"
)

// diagnosis runs doctor after a prefix, and returns a line for each check: its status, name, detail and remedy.
func (s site) diagnosis(status int, command string) string {
	s.t.Helper()
	result := s.start(command).wait()
	var answer struct {
		Schema int
		OK     bool
		Checks []struct{ Name, Status, Detail, Remedy string }
	}
	if err := json.Unmarshal([]byte(result.Stdout), &answer); err != nil || result.Status != status || answer.OK != (status == 0) || answer.Schema != 1 {
		s.t.Fatalf("%s: want status %d, got %s", command, status, result)
	}
	var lines strings.Builder
	for _, c := range answer.Checks {
		if (c.Status == "ok") != (c.Remedy == "") {
			s.t.Errorf("a remedy belongs with each problem, and only there: %+v", c)
		}
		fmt.Fprintf(&lines, "%s %s: %s; %s\n", c.Status, c.Name, c.Detail, c.Remedy)
	}
	return lines.String()
}

const doctor = "qtrace doctor --format json"

func TestDoctor(t *testing.T) {
	s := localSite(t)
	must(t, lacking(s.diagnosis(0, doctor), `^ok faults: the probes saw 16 of 16`, `^ok causes`, ` hooks: `))
	must(t, lacking(s.diagnosis(3, asNobody()+doctor), `^failed privileges: .*CAP_BPF`))
	must(t, lacking(s.diagnosis(3, withoutBTF(doctor)), `^failed btf: .*CONFIG_DEBUG_INFO_BTF`))
	must(t, lacking(s.run("qtrace doctor"), `^ok +privileges +root$`))
}

// leastCapabilities are those that docs/production.md names.
var leastCapabilities = []string{"bpf", "perfmon", "sys_ptrace"}

func TestLeastCapabilities(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("lap")
		l.run("chmod a+rw /dev/infiniband/*")
		s := l.site()
		least := asNobody(leastCapabilities...)

		l.set("/proc/sys/kernel/perf_event_paranoid", "3")
		must(t, lacking(s.diagnosis(3, least+doctor), `^failed perf: kernel.perf_event_paranoid is above 2`))
		l.set("/proc/sys/kernel/perf_event_paranoid", "2")
		for _, capabilities := range [][]string{{"perfmon", "sys_ptrace"}, {"bpf", "sys_ptrace"}} {
			must(t, lacking(s.diagnosis(3, asNobody(capabilities...)+doctor), `^failed privileges`))
		}

		// The target is root's.
		lap := l.start(witnessed + "lap -w hns_0 mlx5_0")
		lap.await("ready")
		tracer := s.watch(least, "", lap.pid())
		lap.Input("\n")
		r := tracer.ended(0)
		w := l.testimony()
		w.confirm(t, r.jsonReport)
		w.confirmHeapIsNamed(t, r.jsonReport)

		s.run(least + "qtrace run --format json -o report.json -- lap hns_0 mlx5_0")
		run := s.report(reportFile)
		run.requireComplete(t)
		sameAs(t, "faults under run, against attach", datapathByKind(r.jsonReport), datapathByKind(run.jsonReport))
	})
}

// Lockdown cannot be undone, so this guest is for it alone.
func TestDoctorOnDevicesAndLockdown(t *testing.T) {
	l := newLab(t, guest.Config{KernelArgs: "qtrace.lockdown"})
	t.Cleanup(func() { must(t, l.Close()) })
	s := l.site()
	l.run("rmmod standin && insmod /run/standin.ko pvrdma=1 && mount -t securityfs none /sys/kernel/security")
	must(t, lacking(s.diagnosis(0, doctor), `^ok hooks: fentry`, `^ok lockdown: none`,
		`^ok rdma: rxe0: the rings of rxe are named`, `^ok rdma: hns_0`, `^ok rdma: mlx5_0`, `^limited rdma: vmw_pvrdma0: no table`))

	l.run("echo integrity >/sys/kernel/security/lockdown")
	must(t, lacking(s.diagnosis(0, doctor), `^ok lockdown: integrity`, `^ok rdma: hns_0`))

	l.run("echo confidentiality >/sys/kernel/security/lockdown")
	must(t, lacking(s.diagnosis(3, doctor), `^failed lockdown: .*lockdown=integrity`))
	must(t, lacking(l.expect(125, "qtrace run -- true").Stderr, `\Aqtrace: the kernel is in lockdown.*\n\z`))
}
