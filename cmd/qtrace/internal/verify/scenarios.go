package verify

import (
	"slices"

	"golang.org/x/sys/unix"

	"qtrace/alloc"
	"qtrace/alloc/dca"
	"qtrace/report"
	"qtrace/trace"
)

type scenario struct {
	name, summary string
	variants      []variant // a fault comes before its fix
}

type variant struct {
	name    string
	run     func(*trial) error
	meaning string // of its claims, if they hold
	claims  []claim
}

// What becomes of each page of the rings.
var (
	faultsWhenPosted  = []claim{populateFaults(none), setupFaults(none), datapathFaults(onePerPage), found(report.RuleDatapathFault)}
	faultsWhenCleared = []claim{populateFaults(none), setupFaults(onePerPage), datapathFaults(none), noFindings}
	faultsWhenMapped  = []claim{populateFaults(onePerPage), setupFaults(none), datapathFaults(none), noFindings}
)

// faultsWhenAdvised is for memory that alloc did not map. Before Linux 5.14 there is no advice
// to populate it, so alloc writes to each page, and the faults are set-up.
func faultsWhenAdvised() []claim {
	if _, _, errno := unix.Syscall(unix.SYS_MADVISE, 0, 0, unix.MADV_POPULATE_WRITE); errno == unix.EINVAL {
		return []claim{populateFaults(none), datapathFaults(none), noFindings}
	}
	return faultsWhenMapped
}

func and(claims []claim, more ...claim) []claim { return slices.Concat(claims, more) }

var scenarios = []scenario{
	{"lazy", "rings from a plain mmap", []variant{{
		"lazy", postTo(&alloc.Allocator{}),
		"one fault per page, each in the middle of a post", faultsWhenPosted,
	}}},
	{"populate", "the same rings with MAP_POPULATE", []variant{{
		"populate", postTo(&alloc.Allocator{Populate: true}),
		"no post faults, since mmap took every fault in advance", faultsWhenMapped,
	}}},
	{"heap", "heap blocks, cleared by hand and DONTFORK", []variant{{
		"heap", postTo(&alloc.Allocator{Backing: alloc.Heap, Fork: alloc.DontFork}),
		"clearing takes the faults, and each DONTFORK is undone by a DOFORK",
		and(faultsWhenCleared, keptBytes(wholePages), dontForkCalls(onePerQueue), doForkCalls(onePerQueue)),
	}}},
	{"mmap", "a DONTFORK mapping for each queue, never cleared", []variant{{
		"mmap", postTo(&alloc.Allocator{Fork: alloc.DontFork}),
		"nothing to clear or undo; with no device to pin them, pages fault on first use",
		and(faultsWhenPosted, keptBytes(wholePages), dontForkCalls(onePerQueue), doForkCalls(none)),
	}}},
	{"fork", "a child reads a populated ring, and then its parent posts", []variant{{
		"inherit", forkThenPost(alloc.Inherit),
		"the child sees the ring, and the fork makes each page fault again in the parent",
		[]claim{childSeesData, populateFaults(onePerPage), datapathFaults(onePerPage), found(report.RuleDatapathFault)},
	}, {
		"dontfork", forkThenPost(alloc.DontFork),
		"the parent never faults, and a child that touches the ring dies",
		[]claim{childDies, populateFaults(onePerPage), datapathFaults(none), found(report.RuleChildCrash)},
	}}},
	{"spill", "a child reads the heap data next to a DONTFORK CQ, in a heap block and in its own mapping", []variant{{
		"heap block", spill(true), spillMeaning(),
		[]claim{childDies, keptBytes(wholePages), found(report.RuleDontForkSpill), found(report.RuleChildCrash)},
	}, {
		"own mapping", spill(false),
		"the advice covers the CQ's own pages and no others",
		[]claim{childSeesData, keptBytes(wholePages), noFindings},
	}}},
	{"wrid", "the arrays of work request IDs that go with populated rings", []variant{{
		"calloc", wrid(true),
		"no ring faults, but each page of the arrays does",
		[]claim{faultsOn(trace.KindWRID, onePerPage), datapathFaults(onePerPage), found(report.RuleDatapathFault)},
	}, {
		"touched", wrid(false),
		"no post faults, since alloc always populates a wrid array",
		[]claim{named(trace.KindWRID), datapathFaults(none), noFindings},
	}}},
	{"custom", "rings from the application's own allocator, as through a parent domain", []variant{{
		"cold", custom(false, false),
		"custom memory is neither cleared nor advised, so fresh pages fault in a post",
		and(faultsWhenPosted, dontForkCalls(none), returnedBlocks(onePerQueue)),
	}, {
		"populated", custom(true, false),
		"Populate faults it in without changing it",
		and(faultsWhenAdvised(), dontForkCalls(none), returnedBlocks(onePerQueue)),
	}, {
		"declined", custom(false, true),
		"the heap steps in, and its blocks never reach the custom free",
		and(faultsWhenCleared, dontForkCalls(onePerQueue), returnedBlocks(none)),
	}}},
	{"huge", "rings in reserved huge pages", []variant{{
		"base pages", postTo(&alloc.Allocator{Backing: alloc.Heap}),
		"clearing takes one fault per page", faultsWhenCleared,
	}, {
		"huge pages", postTo(&alloc.Allocator{Backing: alloc.Huge, Fork: alloc.DontFork}),
		"clearing takes one fault per huge page, and the advice covers whole ones",
		[]claim{populateFaults(none), setupFaults(onePerPage), datapathFaults(none), noFindingsOnHugePages, onHugePages, keptBytes(wholePages)},
	}}},
	{"dca", "a QP that borrows pages from a pool while it has work, as with DCA", []variant{{
		"lazy pool", pooled(false, 0),
		"the pool grows inside a post and faults there, and empties when the QP is idle",
		[]claim{faultsOn(trace.KindDCAPool, onePerPage), named(trace.KindDCAStatus), slowPosts(exactly(1)), idlePoolBytes(none)},
	}, {
		"no table", pooled(true, dca.NoTable),
		"every post asks the pool, which with a driver is a system call",
		and(faultsWhenMapped, slowPosts(onePerPost)),
	}, {
		"warm pool", pooled(true, 0),
		"no fault, and only the first post asks the pool",
		[]claim{datapathFaults(none), named(trace.KindDCAPool), named(trace.KindDCAStatus), slowPosts(exactly(1)), idlePoolBytes(wholePages), noFindings},
	}}},
	{"warm", "cold rings whose faults another process takes, as qtrace warm does", []variant{{
		"untouched", warmThenPost(false),
		"no post faults on rings from a plain mmap, and no byte changed",
		[]claim{populateFaults(none), setupFaults(none), datapathFaults(none), changedBytes(none), noFindings},
	}, {
		"after fork", warmThenPost(true),
		"no post faults on rings that a fork had write-protected, and no byte changed",
		[]claim{childSeesData, datapathFaults(none), changedBytes(none), noFindings},
	}}},
}

func spillMeaning() string {
	if spillAlign() == 4096 {
		return "the advice takes the neighbour too, as 4 KiB alignment is less than a page"
	}
	return "the advice takes the neighbour too (1 KiB alignment stands in for larger pages)"
}

// Names returns the names of the scenarios, in the order in which they run.
func Names() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

func findVariant(j job) *variant {
	for _, s := range scenarios {
		for i, v := range s.variants {
			if (job{s.name, v.name}) == j {
				return &s.variants[i]
			}
		}
	}
	return nil
}
