package metrics

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"qtrace/internal/enum"
	"qtrace/internal/layout"
	"qtrace/trace"
)

// Label is a set of labels that the metrics have only on request, since users choose their values.
type Label uint8

// The sets. Prometheus has a label "job" of its own, so Slurm's has a prefix.
const (
	LabelPod Label = iota + 1 // namespace, pod and container
	LabelJob                  // slurm_job and slurm_step
)

var labelNames = enum.New[Label]("label", "", "pod", "job")

func (l Label) String() string { return labelNames.Name(l) }

// UnmarshalText accepts a name. Its error lists them all.
func (l *Label) UnmarshalText(name []byte) error { return labelNames.Parse(name, l) }

const (
	// maxWorkloads is how many have series of their own at one time.
	maxWorkloads = 128
	// keepEnded is how long those outlive the last process, so that a scrape gets their last counts.
	keepEnded = 5 * time.Minute
)

// workloadKey has the values of namespace, pod, container, slurm_job and slurm_step.
type workloadKey [5]string

// A workload is the processes that share their values of the requested labels.
type workload struct {
	values    []string
	processes int
	endedAt   time.Time // when the last one did
}

// workloads gives each process its labels.
type workloads struct {
	names       []string
	pods, jobs  bool
	none, other *workload
	byKey       map[workloadKey]*workload
	byPID       map[int]*workload
	now         func() time.Time
}

func newWorkloads(labels []Label) *workloads {
	w := &workloads{
		pods: slices.Contains(labels, LabelPod), jobs: slices.Contains(labels, LabelJob),
		byKey: map[workloadKey]*workload{}, byPID: map[int]*workload{}, now: time.Now,
	}
	w.names = w.requested(workloadKey{"namespace", "pod", "container", "slurm_job", "slurm_step"})
	w.none = &workload{values: slices.Repeat([]string{none}, len(w.names))}
	w.other = &workload{values: slices.Repeat([]string{other}, len(w.names))}
	return w
}

func (w *workloads) requested(key workloadKey) (values []string) {
	if w.pods {
		values = append(values, key[:3]...)
	}
	if w.jobs {
		values = append(values, key[3:]...)
	}
	return values
}

func (w *workloads) of(pid int) *workload { return cmp.Or(w.byPID[pid], w.none) }

// keyOf takes an id where a name is not known.
func (w *workloads) keyOf(named trace.Workload) (key workloadKey) {
	if w.pods {
		key[0], key[1], key[2] = named.Namespace, cmp.Or(named.Pod, named.PodUID), cmp.Or(named.Container, named.ContainerID[:min(12, len(named.ContainerID))])
	}
	if w.jobs {
		key[3], key[4] = cmp.Or(named.Job, named.SLUID), named.Step
	}
	for i, value := range key {
		key[i] = orNone(layout.Printable(value))
	}
	return key
}

// observeWorkloads follows which process is in which workload.
func (e *Exporter) observeWorkloads(event trace.Event) {
	switch event := event.(type) {
	case *trace.Process:
		e.join(event.PID, event.Workload)
	case *trace.Exec:
		if !event.Workload.IsZero() {
			e.join(event.PID, event.Workload)
		}
	case *trace.Exit:
		e.workloads.leave(event.PID)
	}
}

func (e *Exporter) join(pid int, named trace.Workload) {
	w := e.workloads
	w.leave(pid)
	key := w.keyOf(named)
	values := w.requested(key)
	if slices.Equal(values, w.none.values) {
		return
	}
	// A pod may be called "other" too, and no two series may have the same labels.
	if w.byKey[key] == nil && !slices.Equal(values, w.other.values) {
		if e.retireWorkloads(); len(w.byKey) < maxWorkloads {
			w.byKey[key] = &workload{values: values}
		}
	}
	w.byPID[pid] = cmp.Or(w.byKey[key], w.other)
	w.byPID[pid].processes++
}

func (w *workloads) leave(pid int) {
	if own := w.byPID[pid]; own != nil {
		own.processes, own.endedAt = own.processes-1, w.now()
		delete(w.byPID, pid)
	}
}

// retireWorkloads removes the series of those that ended long ago.
func (e *Exporter) retireWorkloads() {
	w := e.workloads
	maps.DeleteFunc(w.byKey, func(_ workloadKey, old *workload) bool {
		if old.processes > 0 || w.now().Sub(old.endedAt) < keepEnded {
			return false
		}
		labels := map[string]string{}
		for i, name := range w.names {
			labels[name] = old.values[i]
		}
		e.counters.faults.DeletePartialMatch(labels)
		e.counters.stall.DeletePartialMatch(labels)
		maps.DeleteFunc(e.series, func(key faultKey, _ faultSeries) bool { return key.workload == old })
		return true
	})
}
