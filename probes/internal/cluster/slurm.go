package cluster

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"qtrace/trace"
)

const (
	// From Slurm 26.05 a job's cgroup is named by its SLUID, which is in Crockford's base 32.
	sluidPattern = `s[0-9A-HJKMNP-TV-Z]{13}`
	stepPattern  = `(?:\d{1,10}|[A-Za-z]{1,16})(?:\+\d{1,4})?`
)

var (
	stepdTitle = regexp.MustCompile(`^slurmstepd\S*: \[(\d{1,10})(?:\.(` + stepPattern + `))?[] ]`)
	number     = regexp.MustCompile(`^\d{1,10}$`)
)

// IsLauncher reports whether a command's name is that of a helper which Slurm or
// runc puts in a workload's cgroup to start it, and which does none of its work.
func IsLauncher(comm string) bool { return isStepd(comm) || strings.HasPrefix(comm, "runc:[") }

func isStepd(comm string) bool { return comm == "slurmstepd" || comm == "slurmstepd-wlm" }

// stepName gives the steps that old versions write as numbers their names.
func stepName(step string) string {
	return cmp.Or(map[string]string{"4294967294": "batch", "4294967295": "extern"}[step], step)
}

// job completes what the cgroups say. Where they say nothing, Slurm may track processes by their ancestry.
func (n *Namer) job(pid int, job trace.Workload, cgroups string) trace.Workload {
	if _, known := n.jobs[jobKey(job)]; known {
		return n.recallJob(job)
	}
	if job.Job == "" {
		id, step := n.fromStepd(pid)
		job.Job, job.Step = id, cmp.Or(job.Step, step)
	}
	// The environment is the process's own word, and reading it takes the mmap lock. With no other sign of
	// Slurm it is read only of those beside this process, as in a container that hides the cgroup and slurmstepd.
	if job.IsZero() && (n.variables(n.self)["SLURM_JOB_ID"] == "" || cgroups != n.read(n.self, "cgroup", 64<<10)) {
		return job
	}
	variables := n.variables(pid)
	id := variables["SLURM_JOB_ID"]
	if job.IsZero() {
		job.Step = stepName(variables["SLURM_STEP_ID"])
	}
	if job.Job = cmp.Or(job.Job, id); id == "" || job.Job != id {
		return job
	}
	if array, task := variables["SLURM_ARRAY_JOB_ID"], variables["SLURM_ARRAY_TASK_ID"]; array != "" && task != "" {
		job.ArrayTask = array + "_" + task
	}
	remember(n.jobs, jobKey(job), job)
	return job
}

func jobKey(job trace.Workload) string { return cmp.Or(job.SLUID, job.Job) }

func (n *Namer) recallJob(job trace.Workload) trace.Workload {
	if known, ok := n.jobs[jobKey(job)]; ok {
		job.Job, job.ArrayTask = known.Job, known.ArrayTask
	}
	return job
}

// fromStepd reads the title, such as "slurmstepd: [812.0]", of the nearest ancestor that is root's slurmstepd.
func (n *Namer) fromStepd(pid int) (job, step string) {
	const generations = 32
	for i := 0; pid > 1 && i < generations; i++ {
		status := n.read(pid, "status", 1<<10)
		if isStepd(firstWord(status, "Name:")) && firstWord(status, "Uid:") == "0" {
			if m := stepdTitle.FindStringSubmatch(n.read(pid, "cmdline", 256)); m != nil {
				return m[1], stepName(m[2])
			}
		}
		pid, _ = strconv.Atoi(firstWord(status, "PPid:"))
	}
	return "", ""
}

func firstWord(status, label string) string {
	for line := range strings.Lines(status) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == label {
			return words[1]
		}
	}
	return ""
}

// variables returns those of Slurm's that are numbers.
func (n *Namer) variables(pid int) map[string]string {
	variables := map[string]string{}
	for variable := range strings.SplitSeq(n.read(pid, "environ", 2<<20), "\x00") {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "SLURM_") && number.MatchString(value) {
			variables[name] = value
		}
	}
	return variables
}
