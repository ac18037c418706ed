package onhost

import (
	"fmt"
	"testing"

	"qtrace/test/harness"
)

// A selection by pod or job looks at every process of the machine, so those are tested in a guest.
// Here the job is known as in a container, by the variables alone.
func TestTorchrunUnderSlurmIsNamedAndNarrowed(t *testing.T) {
	m := harness.Host(t)
	var faults int
	for rank, job := range []string{"812", "812", "813"} {
		w := m.StartTarget(fmt.Sprintf("SLURM_JOB_ID=%s SLURM_STEP_ID=0 SLURM_PROCID=7 TORCHELASTIC_RUN_ID=none RANK=%d "+
			"exec qtrace run --record rank%%r.qt -o rank%%r.json -- strain", job, rank))
		if faults = w.Do("touch %d", 10+rank); faults == 0 {
			t.Fatal("no faults")
		}
		w.Finish(0)
	}
	shows := func(script string, patterns ...string) {
		t.Helper()
		harness.Must(t, harness.Match(m.Run(script+" 2>&1; echo status $?"), patterns...))
	}
	shows("qtrace report .", `job 812\.0 .* rank 1, rank 0$`, fmt.Sprintf(`job 813\.0 +[\d,]+ +%d .* rank 2$`, faults))
	for _, files := range []string{"rank?.qt", "rank?.json"} {
		shows("qtrace report --job '813;lab' "+files, fmt.Sprintf(`%d faults in the data path`, faults), `left out 2 files with no process in job 813`, `^in .*job 813\.0$`)
		shows("qtrace report --job 812,813.1 --fail-on error "+files, `\Aqtrace: no recorded process is in job 813\.1;.*\nstatus 1$`)
		shows("qtrace report --pod pod/Trainer "+files, `\Aqtrace: no recorded process is in pod trainer;.*\nstatus 1$`)
	}
	shows("qtrace report rank0.qt --events", `process .*job=812 step=0`)
	shows("qtrace report . --pod ''", "--pod: no name given", "status 2")
	shows("qtrace report . --pod a/b/c", `"a/b/c" is not a pod's`, "status 2")
	shows("qtrace report . --job train", `"train" is not a job's id`, "status 2")
	shows("qtrace completion --next -- serve --labels pod,", `^job$`)
}
