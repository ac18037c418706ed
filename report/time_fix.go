package report

import "qtrace/trace"

var reasonFixes = map[trace.Reason]string{
	trace.ReasonLock: "take the blocking call out of the busy period: start children with posix_spawn or from a small helper process, " +
		"and map, unmap and protect large ranges at start-up. A page that is populated already does not wait",
	trace.ReasonReclaim:    "free memory on the host, or raise vm.watermark_scale_factor so that kswapd starts earlier; populate and lock what must not wait",
	trace.ReasonCompaction: "set transparent_hugepage/defrag to defer or never, or reserve hugetlb pages at boot",
	trace.ReasonHugePage:   "populate the range at start-up, or give it MADV_NOHUGEPAGE if little of it is used",
	trace.ReasonIO:         "read the file in at start-up with MAP_POPULATE, and keep the pages from eviction and swap with mlock",
	trace.ReasonUserfault:  "have the userfaultfd monitor supply these pages before they are used, or give it a CPU of its own",
	trace.ReasonPreempted:  "the thread lacked a CPU, not memory: give it one of its own, or raise its priority or its cgroup's cpu.max",
}

// workFixes is for a delay that ran all the while, where only less work helps.
var workFixes = map[trace.Activity]string{
	trace.ActivityFault:       "populate the memory at start-up, and keep it instead of freeing it",
	trace.ActivityDeviceFault: "prefetch the range with ibv_advise_mr, or register it without on-demand paging",
	trace.ActivityRegister:    "register once and keep the registration; populate the memory first, on huge pages if it is large",
	trace.ActivityDeregister:  "keep registrations and use them again",
	trace.ActivityCreate:      "create queues before the busy period, and keep them in a pool",
	trace.ActivityModify:      "connect queues before the busy period",
	trace.ActivityDestroy:     "keep queues in a pool, or destroy them on a thread that no request waits for",
	trace.ActivityNUMAScan:    "bind the process's memory with numactl --membind, or set kernel.numa_balancing to 0",
	trace.ActivityFork:        "use posix_spawn or vfork, which copy no page tables, or give large ranges MADV_DONTFORK",
}

// Fix says how to shorten a delay of this kind that had this reason. It is "" where the reason is not known.
func (w Why) Fix(what trace.Activity) string {
	switch {
	case w.Reason == trace.ReasonReclaim && w.InCgroup:
		return "raise the cgroup's memory.high and memory.max, or use less memory in it, page cache included"
	case w.Reason != trace.ReasonWork && w.Reason != trace.ReasonNone:
		return reasonFixes[w.Reason]
	case what >= trace.ActivityMmap && what <= trace.ActivityMprotect:
		return "make the call at start-up or on a smaller range, and keep memory instead of returning it to the kernel"
	}
	return workFixes[what]
}
