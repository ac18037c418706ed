package rules

import (
	"fmt"
	"strings"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/analysis/internal/providers"
)

const (
	lockAll     = "call mlockall(MCL_CURRENT | MCL_FUTURE)"
	lockAllCost = ", which needs a memlock limit as large as the process and raises its peak memory"

	pinnedReadOnly = "the ring was pinned read-only before it was written: "
	perturbMalloc  = "with glibc's malloc, run with MALLOC_PERTURB_=255, which makes it write them"
	otherwiseLock  = "; with any other, " + lockAll + " at start-up" + lockAllCost
	forkProtected  = "a fork write-protected this memory: "
)

// remedies has the usual fix for each way in which memory comes to fault.
var remedies = map[ledger.Reason]findings.Remedy{
	ledger.ReasonUntouched: findings.NewRemedy("pretouch",
		"write to every page of this memory before the data path does, or "+lockAll+" at start-up"+lockAllCost),
	ledger.ReasonUnpopulatedRing: findings.NewRemedy("populate-ring",
		"map the ring with MAP_POPULATE, or write to each of its pages before use; for a provider's rings, "+lockAll+" at start-up"+lockAllCost),
	ledger.ReasonPinnedReadOnly: findings.NewRemedy("populate-before-pin",
		pinnedReadOnly+"map it with MAP_POPULATE, or before creating queues "+lockAll+lockAllCost),
	ledger.ReasonUntouchedWRID: findings.NewRemedy("touch-wrid",
		"the provider's malloc leaves fresh pages untouched: "+perturbMalloc+otherwiseLock),
	ledger.ReasonForked: findings.NewRemedy("avoid-fork-protection",
		forkProtected+"start children with posix_spawn or vfork, or madvise it MADV_POPULATE_WRITE after each fork"),
	ledger.ReasonNotInMemory: findings.NewRemedy("lock-memory",
		"the page had to be read in: keep it in memory with mlock, or "+lockAll+" at start-up"+lockAllCost),
	ledger.ReasonNUMABalancing: findings.NewRemedy("stop-numa-balancing",
		"NUMA balancing unmapped the page to see who uses it: run under numactl --membind, or set kernel.numa_balancing=0"),
}

var (
	fixUpgradeProvider = findings.NewRemedy("upgrade-provider", "move to an rdma-core in which this provider maps its rings with MAP_POPULATE")
	fixKeepMemset      = findings.NewRemedy("keep-wrid-memset",
		"the compiler turns the provider's malloc plus memset back into calloc, which leaves fresh pages untouched: "+
			"build the provider with -fno-builtin-malloc, or, "+perturbMalloc)
)

// remedyFor fits the fix to the provider, its release and the program.
func remedyFor(reason ledger.Reason, in ledger.Setting) findings.Remedy {
	driver, release := in.Driver, in.RDMACore
	provider, usual := providers.Of(driver), remedies[reason]
	switch {
	case (reason == ledger.ReasonPinnedReadOnly || reason == ledger.ReasonUnpopulatedRing) && release > 0 && release < provider.PopulatesFrom:
		text := fmt.Sprintf("move from rdma-core %d to %d.0 or later, where %s maps its rings with MAP_POPULATE, or before creating queues %s",
			release, provider.PopulatesFrom, driver, lockAll+lockAllCost)
		if reason == ledger.ReasonPinnedReadOnly {
			text = pinnedReadOnly + text
		}
		return fixUpgradeProvider.Worded(text)
	case reason == ledger.ReasonPinnedReadOnly && release == 0 && provider.PopulatesFrom > 0:
		return usual.Worded(strings.Replace(usual.Text(), "MAP_POPULATE", fmt.Sprintf("MAP_POPULATE (%s does from rdma-core %d.0)", driver, provider.PopulatesFrom), 1))
	case reason == ledger.ReasonUntouchedWRID && provider.ClearsWRIDFrom > 0 && release >= provider.ClearsWRIDFrom:
		return fixKeepMemset
	case reason == ledger.ReasonUntouchedWRID && provider.CallocsWRID:
		return usual.Worded("the provider's calloc leaves fresh pages untouched: " + perturbMalloc + otherwiseLock)
	case reason == ledger.ReasonForked && in.Python:
		return usual.Worded(forkProtected + `use multiprocessing's start method "spawn" or "forkserver", or madvise it MADV_POPULATE_WRITE after each fork`)
	}
	return usual
}
