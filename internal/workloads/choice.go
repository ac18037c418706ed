// Package workloads matches what --pod and --job give against the workloads of processes.
package workloads

import (
	"slices"
	"strings"

	"qtrace/trace"
)

// Choice keeps the processes that are in one of its pods and one of its jobs. An empty list keeps all.
type Choice struct {
	// Pods are NAME, NAMESPACE/NAME or a UID.
	Pods []string
	// Jobs are JOB or JOB.STEP. JOB is an id, an array's id, a task such as 810_3, or a SLUID.
	Jobs []string
}

// IsEmpty reports whether c keeps every process.
func (c Choice) IsEmpty() bool { return len(c.Pods)+len(c.Jobs) == 0 }

// Keeps reports whether a process of that workload is chosen.
func (c Choice) Keeps(w trace.Workload) bool {
	return (len(c.Pods) == 0 || slices.ContainsFunc(c.Pods, func(pod string) bool { return inPod(w, pod) })) &&
		(len(c.Jobs) == 0 || slices.ContainsFunc(c.Jobs, func(job string) bool { return inJob(w, job) }))
}

// Without returns c less the pods and jobs that w is in. What is left at the end has matched nothing.
func (c Choice) Without(w trace.Workload) Choice {
	return Choice{
		slices.DeleteFunc(slices.Clone(c.Pods), func(pod string) bool { return inPod(w, pod) }),
		slices.DeleteFunc(slices.Clone(c.Jobs), func(job string) bool { return inJob(w, job) }),
	}
}

// Covers reports whether c is sure to keep all that other keeps.
func (c Choice) Covers(other Choice) bool {
	covers := func(wide, narrow []string, within func(wide, narrow string) bool) bool {
		return len(wide) == 0 || len(narrow) > 0 && !slices.ContainsFunc(narrow, func(n string) bool {
			return !slices.ContainsFunc(wide, func(w string) bool { return w == n || within(w, n) })
		})
	}
	return covers(c.Pods, other.Pods, func(wide, narrow string) bool { return strings.HasSuffix(narrow, "/"+wide) }) &&
		covers(c.Jobs, other.Jobs, func(wide, narrow string) bool {
			return strings.HasPrefix(narrow, wide+".") || strings.HasPrefix(narrow, wide+"_")
		})
}

// Names lists the parts, as in "pod ml/trainer" and "job 812".
func (c Choice) Names() (names []string) {
	for _, pod := range c.Pods {
		names = append(names, "pod "+pod)
	}
	for _, job := range c.Jobs {
		names = append(names, "job "+job)
	}
	return names
}

func (c Choice) String() string { return strings.Join(c.Names(), " or ") }

func inPod(w trace.Workload, pod string) bool {
	if namespace, name, ok := strings.Cut(pod, "/"); ok {
		return is(name, w.Pod) && is(namespace, w.Namespace)
	}
	return is(pod, w.Pod) || is(pod, w.PodUID)
}

func inJob(w trace.Workload, job string) bool {
	job, step, hasStep := strings.Cut(job, ".")
	array, _, _ := strings.Cut(w.ArrayTask, "_")
	whole, _, _ := strings.Cut(w.Step, "+") // a part of a heterogeneous step is 0+1
	return (is(job, w.Job) || is(job, w.SLUID) || is(job, w.ArrayTask) || is(job, array)) && (!hasStep || is(step, w.Step) || is(step, whole))
}

func is(asked, known string) bool { return known != "" && strings.EqualFold(asked, known) }
