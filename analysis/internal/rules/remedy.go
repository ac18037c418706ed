package rules

import (
	"fmt"
	"strings"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/analysis/internal/providers"
)

// remedies has the fix for each way in which memory comes to fault.
var remedies = map[ledger.Reason]findings.Remedy{
	ledger.ReasonUntouched: findings.NewRemedy("pretouch", "write to every page of this memory before the data path does, or call mlockall(MCL_CURRENT | MCL_FUTURE) at start-up"),
	ledger.ReasonUnpopulatedRing: findings.NewRemedy("populate-ring", "map the ring with MAP_POPULATE, or write to each of its pages before use; "+
		"mlockall(MCL_CURRENT | MCL_FUTURE) at start-up does that for a provider's rings"),
	ledger.ReasonPinnedReadOnly: findings.NewRemedy("populate-before-pin", "the ring was pinned read-only before it was written: map it with MAP_POPULATE"+providersThatPopulate()+", "+
		"or call mlockall(MCL_CURRENT | MCL_FUTURE) before creating queues"),
	ledger.ReasonUntouchedWRID: findings.NewRemedy("touch-wrid", "malloc and calloc leave fresh pages untouched, and the compiler turns the provider's malloc plus memset back into calloc: "+
		"run with MALLOC_PERTURB_=255, which makes glibc write them, or build the provider with -fno-builtin-malloc"),
	ledger.ReasonForked:        findings.NewRemedy("avoid-fork-protection", "a fork write-protected this memory: start children with posix_spawn or vfork, or madvise it MADV_POPULATE_WRITE after each fork"),
	ledger.ReasonNotInMemory:   findings.NewRemedy("lock-memory", "the page had to be read in: keep it in memory with mlock, or call mlockall(MCL_CURRENT | MCL_FUTURE) at start-up"),
	ledger.ReasonNUMABalancing: findings.NewRemedy("stop-numa-balancing", "NUMA balancing unmapped the page to see who uses it: run under numactl --membind, or set kernel.numa_balancing=0"),
}

func providersThatPopulate() string {
	var text strings.Builder
	for _, p := range providers.All {
		if p.PopulatesFrom != "" {
			fmt.Fprintf(&text, " (%s does from rdma-core %s)", p.Driver, p.PopulatesFrom)
		}
	}
	return text.String()
}
