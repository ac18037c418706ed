package trace

import (
	"strings"

	"qtrace/internal/fields"
)

// Workload is what a cluster calls the work that a process is part of. A field is "" where it
// does not apply or is not known. All are untrusted text.
type Workload struct {
	// These are of Kubernetes, but any container may have an id.
	Namespace   string `json:"namespace,omitempty"`
	Pod         string `json:"pod,omitempty"`
	PodUID      string `json:"pod_uid,omitempty"`
	Container   string `json:"container,omitempty"`
	ContainerID string `json:"container_id,omitempty"`

	// These are of Slurm.
	Job       string `json:"job,omitempty"`
	Step      string `json:"step,omitempty"`       // a number, or a name such as "batch"
	ArrayTask string `json:"array_task,omitempty"` // the job as squeue shows it, such as "810_3"
	SLUID     string `json:"sluid,omitempty"`      // the job's other id, where that names its cgroup
}

// IsZero reports whether nothing is known.
func (w Workload) IsZero() bool { return w == Workload{} }

// String gives the names, as in "pod ml/trainer, container worker" or "job 812.0", and ids for those that are not known.
func (w Workload) String() string {
	var parts []string
	switch {
	case w.Pod != "":
		parts = append(parts, "pod "+w.Namespace+"/"+w.Pod)
	case w.PodUID != "":
		parts = append(parts, "pod with UID "+w.PodUID)
	}
	switch {
	case w.Container != "":
		parts = append(parts, "container "+w.Container)
	case w.ContainerID != "":
		parts = append(parts, "container with id "+w.ContainerID[:min(12, len(w.ContainerID))])
	}
	job := w.Job
	if job == "" {
		job = w.SLUID
	}
	if job != "" {
		if job = "job " + job; w.Step != "" {
			job += "." + w.Step
		}
		if w.ArrayTask != "" {
			job += " (" + w.ArrayTask + ")"
		}
		parts = append(parts, job)
	}
	return strings.Join(parts, ", ")
}

func (w *Workload) describe(l *fields.List) {
	for _, field := range [...][2]string{
		{"namespace", w.Namespace}, {"pod", w.Pod}, {"pod_uid", w.PodUID}, {"container", w.Container}, {"container_id", w.ContainerID},
		{"job", w.Job}, {"step", w.Step}, {"array_task", w.ArrayTask}, {"sluid", w.SLUID},
	} {
		if field[1] != "" {
			l.Text(field[0], field[1])
		}
	}
}

// code is followed by later fields of its events, so a new field goes at the end of those.
func (w *Workload) code(c *codec) {
	c.texts(&w.Namespace, &w.Pod, &w.PodUID, &w.Container, &w.ContainerID, &w.Job, &w.Step, &w.ArrayTask, &w.SLUID)
}
