package inguest

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// workload is "workload" of a process.
type workload struct {
	Namespace, Pod, Container, Job, Step string
}

// faultsByWorkload sums the data-path faults of the processes that have buffers.
func faultsByWorkload(r *harness.Report) map[workload]int {
	var named struct {
		Processes []struct {
			PID      int
			Workload workload
		}
	}
	r.Decode(&named)
	faults := map[workload]int{}
	for _, p := range named.Processes {
		for _, b := range r.Buffers {
			if b.PID == p.PID {
				faults[p.Workload] += b.Faults.Datapath
			}
		}
	}
	return faults
}

// The cgroups and log folders are made by hand here. The wide tests have a real kubelet and a real Slurm.
func TestWidePodsAndJobsAreChosenAndNamed(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux510, func(_ *testing.T, g *harness.Guest) {
		const (
			uid    = "1b4e28ba-2fa1-41d2-883f-0016d3cca427"
			pods   = "/sys/fs/cgroup/kubepods.slice"
			legacy = "/run/freezer"
			job    = legacy + "/slurm/uid_0/job_812"
		)
		id := strings.Repeat("ab", 32)
		container := pods + "/kubepods-pod" + strings.ReplaceAll(uid, "-", "_") + ".slice/crio-" + id + ".scope"
		g.Undo(`until find ` + pods + " " + legacy + `/slurm -depth -type d -delete; do sleep 0.1; done; umount /var/log ` + legacy)
		g.Run(fmt.Sprintf(`set -e; mount -t tmpfs none /var/log; mkdir -p %s; mount -t cgroup -o freezer none %[1]s
			mkdir -p %s %s/step_{0,1} `+pods+`/tracer /var/log/containers /var/log/pods/ml_trainer_%s; touch /var/log/containers/trainer_ml_worker-%s.log`,
			legacy, container, job, uid, id))
		enter := func(group string) string { return "echo $$ >" + group + "/cgroup.procs; " }
		trainer, step := workload{Namespace: "ml", Pod: "trainer", Container: "worker"}, workload{Job: "812", Step: "0"}
		m := g.Machine()
		inStep, otherStep := m.StartTarget(enter(job+"/step_0")+"exec strain"), m.StartTarget(enter(job+"/step_1")+"exec strain")

		g.Sub("a pod that starts later", func(t *testing.T, g *harness.Guest) {
			tr := g.Attach("--pod ml/trainer")
			tr.Await("no process is in pod ml/trainer yet")
			w := g.Machine().StartTarget(enter(container) + "exec strain")
			harness.AwaitRecorded(t, filepath.Join(g.Dir, harness.RecordingFile), `"kind":"sq"`)
			faults := w.Do("touch 50")
			otherStep.Do("touch 5")
			tr.Signal(syscall.SIGINT)
			r, _ := tr.Finish()
			harness.Equal(t, "faults", map[workload]int{trainer: faults}, faultsByWorkload(r))

			// A cgroup namespace hides where the paths begin.
			listed := g.Expect(4, enter(pods+"/tracer")+"unshare --cgroup qtrace ls --pod trainer,typo --fail-on stale-pin")
			harness.Must(t, harness.Match(listed.Stdout, `^strain \d+ in pod ml/trainer, container worker: `, `no process was found in pod typo$`, `INCOMPLETE`))
		})

		g.Sub("a step under cgroup v1", func(t *testing.T, g *harness.Guest) {
			tr := g.Attach("--job 812.0")
			faults := inStep.Do("touch 20")
			otherStep.Do("touch 5")
			// What ends unseen counts against the trace only if it was of that step.
			g.Machine().Freeze(tr.GuestJob)
			g.Run(enter(job+"/step_0") + "exec /bin/true")
			tr.Signal(syscall.SIGCONT)
			tr.Signal(syscall.SIGINT)
			r, _ := tr.Finish()
			harness.Equal(t, "faults", map[workload]int{step: faults}, faultsByWorkload(r))
			if !harness.Mentions(r.Incomplete, "before it could be traced") {
				t.Errorf("a process of the step was missed, and the reasons are %q", r.Incomplete)
			}

			tr = g.Attach("--job 812.0")
			g.Run(enter(job+"/step_1") + "exec /bin/true")
			tr.Signal(syscall.SIGINT)
			if r, _ = tr.Finish(); !r.Complete {
				t.Errorf("another step made it incomplete: %q", r.Incomplete)
			}
			harness.Must(t, harness.Match(g.Run("qtrace completion --next -- warm --job 8").Stdout, `^812\n812\.0\n812\.1$`))
		})
	})
}
