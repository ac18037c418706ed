package analysis

import "qtrace/trace"

// A remedy is the fix for one way in which memory comes to fault.
type remedy uint8

const (
	remedyTouch remedy = iota
	remedyPopulate
	remedyPopulateBeforePin
	remedyWRID
	remedyFork
	remedyLock
	remedyNUMA
)

var remedies = [...]string{
	remedyTouch: "write to every page of this memory before the data path does, or call mlockall(MCL_CURRENT | MCL_FUTURE) at start-up",
	remedyPopulate: "map the ring with MAP_POPULATE, or write to each of its pages before use; " +
		"mlockall(MCL_CURRENT | MCL_FUTURE) at start-up does that for a provider's rings",
	remedyPopulateBeforePin: "the ring was pinned read-only before it was written: map it with MAP_POPULATE (hns does from rdma-core 64.0), " +
		"or call mlockall(MCL_CURRENT | MCL_FUTURE) before creating queues",
	remedyWRID: "malloc and calloc leave fresh pages untouched, and the compiler turns the provider's malloc plus memset back into calloc: " +
		"run with MALLOC_PERTURB_=255, which makes glibc write them, or build the provider with -fno-builtin-malloc",
	remedyFork: "a fork write-protected this memory: start children with posix_spawn or vfork, or madvise it MADV_POPULATE_WRITE after each fork",
	remedyLock: "the page had to be read in: keep it in memory with mlock, or call mlockall(MCL_CURRENT | MCL_FUTURE) at start-up",
	remedyNUMA: "NUMA balancing unmapped the page to see who uses it: run under numactl --membind, or set kernel.numa_balancing=0",
}

func remedyFor(f *fault, b *buffer) remedy {
	protected := f.cause == trace.CauseWriteProtect || f.cause == trace.CauseCopyOnWrite
	switch {
	case f.cause == trace.CauseNUMA:
		return remedyNUMA
	case f.cause == trace.CauseSwap || f.cause == trace.CauseFile && !b.kind().IsQueue():
		return remedyLock
	case f.cause == trace.CauseWriteProtect && b.kind().IsQueue() && b.wasPinned:
		return remedyPopulateBeforePin // a fork leaves pinned pages writable
	case protected && f.afterFork:
		return remedyFork
	case b.kind() == trace.KindWRID:
		return remedyWRID
	case b.kind().IsQueue():
		return remedyPopulate
	}
	return remedyTouch
}
