// Package cluster names the Kubernetes pod or the Slurm job of a process from what the node
// itself has: cgroups, mounts and the kubelet's log folders. It asks no daemon.
package cluster

import (
	"io"
	"os"
	"path/filepath"
	"strconv"

	"qtrace/trace"
)

// maxRemembered bounds each of a Namer's maps.
const maxRemembered = 1024

// Namer remembers what it has looked up. It is not safe for concurrent use.
type Namer struct {
	root       string // "/" but in tests
	self       int
	namespaced bool // this process has a cgroup namespace, so paths may lack their start
	pods       map[string]trace.Workload
	containers map[string]string
	jobs       map[string]trace.Workload
}

// NewNamer returns a Namer for this machine.
func NewNamer() *Namer { return newNamer("/", os.Getpid()) }

func newNamer(root string, self int) *Namer {
	const initial = "cgroup:[4026531835]" // PROC_CGROUP_INIT_INO
	n := &Namer{root: root, self: self, pods: map[string]trace.Workload{}, containers: map[string]string{}, jobs: map[string]trace.Workload{}}
	namespace, err := os.Readlink(n.path(self, "ns/cgroup"))
	n.namespaced = err == nil && namespace != initial
	return n
}

// Place is the workload of a process, and the cgroups that it had then.
type Place struct {
	trace.Workload
	cgroups string
}

// HasJobCgroup is false for a job that is known only by ancestry or the environment.
func (p Place) HasJobCgroup() bool { return !parseCgroups(p.cgroups).job.IsZero() }

// Place looks a process up. It returns last, which may be zero or its parent's, if that
// still holds or nothing better is known.
func (n *Namer) Place(pid int, last Place) Place {
	text := n.read(pid, "cgroup", 64<<10)
	// A runtime makes a container's mounts after it has put the process in its cgroup.
	if text == "" || text == last.cgroups && (last.PodUID == "" || last.Container != "") {
		return last
	}
	groups := parseCgroups(text)
	now := withJob(n.pod(pid, groups), n.job(pid, groups.job, text))
	// A process that is ending has lost its mounts, and under version 1 its cgroups.
	if now.IsZero() || now.PodUID != "" && now.ContainerID == last.ContainerID && now.Container == "" && last.Container != "" {
		now = last.Workload
	}
	return Place{now, text}
}

// OfCgroup is for a process that has ended, of which only the path of a cgroup is left.
func (n *Namer) OfCgroup(path string) trace.Workload {
	groups := parseCgroups("0::" + path)
	return withJob(n.pod(0, groups), n.recallJob(groups.job))
}

func withJob(w, job trace.Workload) trace.Workload {
	w.Job, w.Step, w.ArrayTask, w.SLUID = job.Job, job.Step, job.ArrayTask, job.SLUID
	return w
}

func (n *Namer) path(pid int, name string) string {
	return filepath.Join(n.root, "proc", strconv.Itoa(pid), name)
}

// read returns the start of a file of a process, or "".
func (n *Namer) read(pid int, name string, limit int64) string {
	file, err := os.Open(n.path(pid, name))
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	data, _ := io.ReadAll(io.LimitReader(file, limit))
	return string(data)
}

func remember[T any](known map[string]T, key string, value T) {
	if len(known) >= maxRemembered {
		clear(known)
	}
	known[key] = value
}
