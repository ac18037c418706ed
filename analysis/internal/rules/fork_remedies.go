package rules

import (
	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/trace"
)

// The fixes that the rules about fork share, and what decides between them.

var (
	fixSpawn = findings.NewRemedy("spawn-children",
		"start children with posix_spawn or vfork, or keep the pinned memory out of the fork with MADV_DONTFORK or MAP_SHARED")
	fixPythonSpawn = findings.NewRemedy("python-start-method",
		`start Python's workers without a fork of this process: call multiprocessing.set_start_method with "spawn" or "forkserver"`)
	fixForkSafe = findings.NewRemedy("set-fork-safe",
		"run with RDMAV_FORK_SAFE=1, so that libibverbs keeps what it registers out of the fork, or start children with posix_spawn")
	fixForkSafeHuge = fixForkSafe.Worded(
		"run with RDMAV_FORK_SAFE=1 and RDMAV_HUGEPAGES_SAFE=1, so that libibverbs keeps the huge pages that it registers out of the fork, " +
			"or start children with posix_spawn")

	fixLeak = findings.NewRemedy("undo-dontfork",
		"undo the advice with MADV_DOFORK, over the same range, on every path that gives the memory up, error paths too, or unmap it")
	// libibverbs counts its ranges, and would not advise again what a bare MADV_DOFORK had undone.
	fixLeakInVerbs = findings.NewRemedy("dofork-range",
		"pair each ibv_dontfork_range with an ibv_dofork_range of the same range, on error paths too, so that libibverbs gives the MADV_DOFORK; "+
			"no installed header has it, so declare int ibv_dofork_range(void *, size_t)")
)

// skipsProtectionFrom is the first rdma-core in which ibv_fork_init does nothing on a kernel that copies pinned pages.
const skipsProtectionFrom = 51

// canProtect reports whether the libibverbs of p is known to give DONTFORK when it is asked to.
func canProtect(l *ledger.Ledger, p *ledger.Process) bool {
	version := p.Software().RDMACore
	return l.Session.Start.Host.CopyOnFork == trace.No || version != 0 && version < skipsProtectionFrom
}

// fixForFork says how to keep the pinned pages out of a fork.
func fixForFork(l *ledger.Ledger, largest *ledger.Buffer) findings.Remedy {
	p := largest.Process
	if p.Software().Python {
		return fixPythonSpawn
	}
	// NCCL always calls ibv_fork_init. Where protection is on already, this memory has got round it.
	if !canProtect(l, p) || p.ForkSafe || p.Software().NCCL {
		return fixSpawn
	}
	if m, _ := p.Mappings.At(largest.Start); m.Value.HugePage != 0 {
		return fixForkSafeHuge
	}
	return fixForkSafe
}

// fixForLeak says how to undo the advice m.
func fixForLeak(m *ledger.Mark) findings.Remedy {
	if ledger.CalledByVerbs(m.Stack) {
		return fixLeakInVerbs
	}
	return fixLeak
}
