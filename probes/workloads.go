package probes

import (
	"qtrace/probes/internal/cluster"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// Workloads lists the containers and job steps that have a process on this machine, each once. It
// loads nothing and needs no privilege, but only root can read the names of pods.
func Workloads() (found []trace.Workload) {
	namer, seen := cluster.NewNamer(), map[trace.Workload]bool{{}: true}
	for _, pid := range proc.Processes() {
		if w := namer.Place(pid, cluster.Place{}).Workload; !seen[w] {
			seen[w], found = true, append(found, w)
		}
	}
	return found
}
