package report

import "qtrace/trace"

// ForkProtection says whether RDMA memory is kept from children with
// MADV_DONTFORK, and whether it has to be.
type ForkProtection struct {
	InForce   bool         `json:"in_force"`  // some buffer is or was DONTFORK
	Requested bool         `json:"requested"` // RDMAV_FORK_SAFE or IBV_FORK_SAFE was seen
	Needed    trace.Answer `json:"needed"`    // yes on a kernel that does not copy pinned pages at fork
	Forks     uint64       `json:"forks"`     // by processes with pinned memory, without vfork
}

func mergeForkProtection(*sharedRemarks) sectionMerger {
	sum := ForkProtection{Needed: trace.No}
	return sectionMerger{
		add: func(r *Report) {
			p := r.ForkProtection
			sum.InForce, sum.Requested = sum.InForce || p.InForce, sum.Requested || p.Requested
			sum.Forks += p.Forks
			if sum.Needed == trace.No || p.Needed == trace.Yes {
				sum.Needed = p.Needed
			}
		},
		fill: func(merged *Report) { merged.ForkProtection = sum },
	}
}
