package verify

import (
	"slices"

	"golang.org/x/sys/unix"

	"qtrace/report"
	"qtrace/trace"
)

// A claim is something that should hold of a variant.
type claim func(*Variant) Check

// An amount is a count that follows from what a process knows of itself.
type amount func(*Observed) uint64

func exactly(n int) amount          { return func(*Observed) uint64 { return uint64(n) } }
func onePerPage(o *Observed) uint64 { return o.Pages }
func onePerPost(o *Observed) uint64 { return uint64(o.Posts) }
func wholePages(o *Observed) uint64 { return o.Pages * o.PageBytes }

var (
	none        = exactly(0)
	onePerQueue = exactly(len(queues))
)

// counted makes claims about one figure.
func counted(what string, got func(*Variant) uint64) func(amount) claim {
	return func(want amount) claim {
		return func(v *Variant) Check { return Check{what, got(v), want(&v.Observed)} }
	}
}

var (
	populateFaults = counted("populate faults", func(v *Variant) uint64 { return v.Faults.Populate })
	setupFaults    = counted("setup faults", func(v *Variant) uint64 { return v.Faults.Setup })
	datapathFaults = counted("data-path faults", func(v *Variant) uint64 { return v.Faults.Datapath })
	dontForkCalls  = counted("DONTFORK calls", func(v *Variant) uint64 { return v.DontFork })
	doForkCalls    = counted("DOFORK calls", func(v *Variant) uint64 { return v.DoFork })
	keptBytes      = counted("bytes kept from a child", func(v *Variant) uint64 { return v.Observed.DontForkBytes })
	returnedBlocks = counted("blocks handed back", func(v *Variant) uint64 { return v.Observed.Returned })
	slowPosts      = counted("posts that asked the pool", func(v *Variant) uint64 { return v.Observed.SlowPosts })
	idlePoolBytes  = counted("bytes in the idle pool", func(v *Variant) uint64 { return v.Observed.IdlePoolBytes })
)

func faultsOn(kind trace.Kind, want amount) claim {
	return counted("data-path faults on "+kind.String(), func(v *Variant) uint64 { return v.Datapath[kind] })(want)
}

// once claims that something happened.
func once(what string, happened func(*Variant) bool) claim {
	return func(v *Variant) Check {
		if happened(v) {
			return Check{what, 1, 1}
		}
		return Check{what, 0, 1}
	}
}

var (
	childSeesData = once("children that saw the data", func(v *Variant) bool { return v.Observed.Child.SawData })
	childDies     = once("children killed by SIGSEGV", func(v *Variant) bool { return v.Observed.Child.Signal == "SIGSEGV" })
	onHugePages   = once("sets of rings in huge pages", func(v *Variant) bool { return v.Observed.PageBytes > uint64(pageSize) })
)

func found(rule string) claim {
	return once(rule+" findings", func(v *Variant) bool { return slices.Contains(v.Findings, rule) })
}

func named(kind trace.Kind) claim {
	return once("buffers named "+kind.String(), func(v *Variant) bool { _, ok := v.Datapath[kind]; return ok })
}

func noFindings(v *Variant) Check { return Check{"findings", uint64(len(v.Findings)), 0} }

// noFindingsOnHugePages allows for a kernel that refuses MADV_DOFORK on them, as
// Linux 7.3 does. There qtrace must say just that.
func noFindingsOnHugePages(v *Variant) Check {
	const bytes = 2 << 20
	mem, err := unix.Mmap(-1, 0, bytes, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_HUGETLB|unix.MAP_NORESERVE)
	if err != nil {
		return noFindings(v)
	}
	defer func() { _ = unix.Munmap(mem) }()
	if unix.Madvise(mem, unix.MADV_DOFORK) == nil {
		return noFindings(v)
	}
	return once("reports whose only finding is the kernel's refusal of MADV_DOFORK", func(v *Variant) bool {
		return slices.Equal(v.Findings, []string{report.RuleMadviseFailed})
	})(v)
}
