package kernel

import "runtime"

// Group is a set of hooks that are attached together or not at all. Each program
// is loaded alone, so one that the verifier refuses costs only its own group.
type Group struct {
	Name string
	// Sees is what a trace cannot see without the group, as in "Sees cannot be seen".
	Sees string
	// RDMA marks hooks in the RDMA modules. They are attached when those are
	// loaded, and only a process that may use a device is affected if they are missing.
	RDMA bool
	// Explains marks hooks that only tell where time went. A trace without them has a warning, and is complete.
	Explains bool

	required bool // without it there is no trace
	// configurable marks hooks on a feature that a kernel may be built without. Nothing is missed then.
	configurable bool
	// needed says whether this trace has a use for the group. Without it every trace has.
	needed func(Config) bool

	// A group with both of these uses the functions if it can, and otherwise the tracepoints.
	functions   []functionHook
	tracepoints []tracepointHook
	perfProgram string // or else this, which [Events] runs on each thread
}

// functionHook is a kernel function and the programs for its entry and its
// return, without the suffix of a mechanism. Either program may be "".
type functionHook struct {
	entry, exit string
	names       []string // the first that exists is hooked
}

func function(entry, exit string, names ...string) functionHook {
	return functionHook{entry, exit, names}
}

// syscall hooks a call that every kernel has: one that leaves a call out has a stub in its place.
func syscall(name, exit string) functionHook {
	prefix := map[string]string{"amd64": "__x64_sys_", "arm64": "__arm64_sys_"}[runtime.GOARCH]
	return function("call", exit, prefix+name)
}

// tracepointHook lists programs, of which the first whose tracepoint exists is attached.
type tracepointHook []string

// rdmaModules may hold the functions of an RDMA group, unless those are built in.
var rdmaModules = []string{"ib_uverbs", "ib_uverbs_support", "ib_core"}

// The groups that other code asks for by name.
const (
	GroupCalls       = "memory-calls"
	GroupNUMAScan    = "numa-scan"
	GroupRDMAObjects = "rdma-objects"
	GroupRDMAPins    = "rdma-pins"
	GroupRDMAMaps    = "rdma-maps"
)

// groups has every hook but those on faults, which are perf events.
var groups = []*Group{
	{Name: "processes", required: true, tracepoints: []tracepointHook{{"on_fork"}, {"on_exec"}, {"on_exit"}}},
	{
		Name: GroupCalls, Sees: "mappings, madvise calls, populates, announcements, verbs and call sites",
		functions: []functionHook{
			syscall("mmap", "mmap"),
			syscall("munmap", "call"),
			syscall("mremap", "call"),
			syscall("brk", "call"),
			syscall("madvise", "call"),
			syscall("process_madvise", "call"),
			syscall("mlock", "call"),
			syscall("mlock2", "call"),
			syscall("mlockall", "call"),
			syscall("mprotect", "call"),
			syscall("pkey_mprotect", "call"),
			syscall("shmat", "call"),
			syscall("shmdt", "call"),
			syscall("msync", ""),
			syscall("exit_group", ""),
			function("call", "", "kernel_clone"),
		},
		tracepoints: []tracepointHook{{"sys_exit"}, {"sys_enter"}},
	},
	{Name: "signals", Sees: "the address and call site of a crash", tracepoints: []tracepointHook{{"on_signal"}}},
	{Name: "modules", Sees: "the queues of a driver that is loaded during the trace", configurable: true, tracepoints: []tracepointHook{{"on_module"}}},
	{
		Name: "io-uring", Sees: "madvise requests through io_uring", configurable: true,
		functions:   []functionHook{function("uring", "", "io_madvise_prep")},
		tracepoints: []tracepointHook{{"on_uring_req", "on_uring_sqe"}},
	},
	{Name: "switches", Sees: "what a slow fault or call waited for", Explains: true, needed: timesFaults, perfProgram: bpfProgOnSwitch},
	{
		Name: "reclaim", Sees: "the time that goes to reclaim", Explains: true, needed: timesFaults,
		tracepoints: []tracepointHook{{"reclaim_end"}, {"reclaim_begin"}},
	},
	{
		Name: "node-reclaim", Sees: "the time that goes to reclaim on one NUMA node", Explains: true, needed: reclaimsByNode,
		tracepoints: []tracepointHook{{"node_reclaim_end"}, {"node_reclaim_begin"}},
	},
	{
		Name: "cgroup-reclaim", Sees: "the time that goes to reclaim in a cgroup", Explains: true, needed: timesFaults, configurable: true,
		tracepoints: []tracepointHook{{"cgroup_reclaim_end"}, {"cgroup_reclaim_begin"}},
	},
	{
		Name: "compaction", Sees: "the time that goes to compaction", Explains: true, needed: timesFaults, configurable: true,
		tracepoints: []tracepointHook{{"compaction_end"}, {"compaction_begin"}},
	},
	{
		Name: GroupNUMAScan, Sees: "the scans of the NUMA balancer", Explains: true, needed: balancesNUMA,
		functions: []functionHook{function("scan", "scanned", "task_numa_work")},
	},
	{Name: GroupRDMAObjects, Sees: "new queues", RDMA: true, functions: []functionHook{
		function("commit", "", "alloc_commit_idr_uobject"),
		function("destroy", "destroyed", "destroy_hw_idr_uobject"),
	}},
	{Name: "rdma-changes", Sees: "resized queues and changed registrations", RDMA: true, functions: []functionHook{
		function("resize", "changed", "ib_uverbs_resize_cq"),
		function("resize", "changed", "ib_uverbs_rereg_mr"),
		function("modify_srq", "changed", "ib_uverbs_modify_srq"),
	}},
	{Name: "rdma-calls", Sees: "the calls that create, change and destroy objects, and their failures", RDMA: true, functions: []functionHook{
		function("ioctl_method", "method_done", "ib_uverbs_ioctl"),
		function("write_command", "command_written", "ib_uverbs_write"),
	}},
	{Name: GroupRDMAPins, Sees: "pins, their faults and their failures", RDMA: true, functions: []functionHook{
		function("pin", "pinned", "__ib_umem_get_va", "ib_umem_get"),
		function("unpin", "", "ib_umem_release"),
	}},
	{Name: "rdma-peer-pins", Sees: "pins that allow peer memory", RDMA: true, configurable: true, functions: []functionHook{
		function("pin", "pinned_peer", "ib_umem_get_peer"),
	}},
	{Name: groupOnDemand, Sees: "a device's faults on on-demand memory", RDMA: true, configurable: true, functions: []functionHook{
		function("supply", "supplied", "ib_umem_odp_map_dma_and_lock"),
		function("invalidate", "", "ib_umem_odp_unmap_dma_pages"),
	}},
	{Name: "rdma-devx", Sees: "the rings of DEVX queues", RDMA: true, functions: []functionHook{
		function("reply", "", "uverbs_copy_to"),
	}},
	{Name: GroupRDMAMaps, Sees: "newly mapped rings and doorbell pages", RDMA: true, functions: []functionHook{
		function("map", "mapped", "ib_uverbs_mmap"),
	}},
}
