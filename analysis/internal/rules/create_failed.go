package rules

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var (
	fixObjectLimit = findings.NewRemedy("raise-rdma-max", "raise hca_object in the cgroup's rdma.max, or destroy objects that are no longer used")
	fixMemoryLimit = findings.NewRemedy("raise-memory-max",
		"raise the cgroup's memory.max (the container's or the job's memory limit), or register less: every page of a registration is brought in and stays")
	fixHostMemory   = findings.NewRemedy("register-less", "register less at once, or free memory on the host: every page of a registration is brought in and stays")
	fixDeviceSize   = findings.NewRemedy("fit-the-device", "ask for no more than ibv_query_device reports; ibv_devinfo -v shows the same limits")
	fixDeviceFull   = findings.NewRemedy("free-device-objects", "destroy objects that are no longer used; rdma res shows how many the device has, and which processes hold them")
	fixUnsupported  = findings.NewRemedy("ask-what-is-supported", "check the flags and the type against ibv_query_device_ex, and fall back where the device lacks them")
	fixKilled       = findings.NewRemedy("find-the-killer", "find what sent the signal, such as a job's time limit or a memory watchdog; a smaller registration takes less time and memory")
	fixArguments    = findings.NewRemedy("check-the-arguments", "check the call's arguments, and look for the driver's own message in dmesg")
	fixNothingAmiss = findings.NewRemedy("ignore-the-probe", "nothing, if the program goes on: the library asks in this way what the device can do")
)

func init() { register(report.RuleCreateFailed, newCreateFailed) }

// A diagnosis says why a call failed.
type diagnosis struct {
	reason report.Refusal
	remedy findings.Remedy
	text   string // goes on from "failed with EFAULT: "; may be ""
}

// refusedCall is a call that failed, or whose thread was killed.
type refusedCall struct {
	*ledger.Call
	l     *ledger.Ledger
	facts *trace.Refusal // all zero if they were lost
}

func newCreateFailed(l *ledger.Ledger, out findings.Sink) hooks {
	const maxThreads = 1024 // each entry lasts only until its call's event, unless that is lost
	facts := map[int]*trace.Refusal{}
	return hooks{on: ledger.Hooks{
		Event: func(event trace.Event, _ *ledger.Buffer) {
			if e, ok := event.(*trace.Refusal); ok {
				if len(facts) >= maxThreads {
					clear(facts)
				}
				facts[e.TID] = e
			}
		},
		Called: func(c *ledger.Call) {
			if c.Errno == 0 && !c.Killed || !c.Action.Creates() && c.Action != trace.ActionReregister {
				return
			}
			refused := refusedCall{c, l, facts[c.TID]}
			delete(facts, c.TID)
			if refused.facts == nil || refused.facts.Time < c.Time-c.Duration {
				refused.facts = &trace.Refusal{}
			}
			refused.check(out)
		},
	}}
}

func (c refusedCall) check(out findings.Sink) {
	if c.l.RefusedByMemlock(c.FailedPin) || !c.l.KeepsObject(c.Object, c.Device) {
		return
	}
	var why diagnosis
	var severity report.Severity
	outcome := "failed with " + ledger.ErrnoName(c.Errno)
	switch signal := c.facts.Signal; {
	case c.Killed && c.facts.OutOfMemory:
		why, outcome = c.diagnoseMemory("the OOM killer chose the process"), "was killed"
	case c.Killed && signal != 0 && c.FailedPin != nil:
		why = diagnosis{report.RefusalUnknown, fixKilled, fmt.Sprintf("signal %d came after %s%s", signal, layout.Duration(c.Duration), c.memoryLimit("; "))}
		if outcome = "was killed"; signal != syscall.SIGKILL {
			severity = report.SeverityNote // as after Ctrl-C
		}
	case c.Killed:
		return // another thread has ended the process, or the call was not what took its time
	default:
		if why = c.diagnose(); c.isProbe(why.reason) {
			severity, why.remedy = report.SeverityNote, fixNothingAmiss
		}
	}
	entry := out.Fire(findings.Firing{
		Severity: severity, Process: c.Process, Head: c.Header, Stack: c.Stack, Remedy: why.remedy,
		Message: func() string {
			if why.remedy == fixDeviceFull {
				why.text += c.holdings()
			}
			return strings.TrimSuffix(c.introduce()+" "+outcome+": "+why.text, ": ")
		},
	})
	if entry != nil {
		entry.Reason = cmp.Or(entry.Reason, why.reason)
	}
}

func (c refusedCall) diagnose() diagnosis {
	size, objects := c.facts.Size, c.facts.Objects
	switch {
	case c.FailedPin != nil && c.facts.Page.Found:
		return c.diagnosePage()
	case objects.Exists() && c.Errno == ledger.ErrAgain:
		return diagnosis{report.RefusalCgroupLimit, fixObjectLimit,
			fmt.Sprintf("rdma.max of its cgroup %s allows %s on this device, and all are in use", objects.Name, layout.Plural(objects.Most, "object"))}
	case size.Exists():
		return diagnosis{report.RefusalDeviceLimit, fixDeviceSize,
			fmt.Sprintf("it asks for %s, and the device's %s is %s", layout.Count(size.Wanted), size.Name, layout.Count(size.Most))}
	case c.Errno == ledger.ErrNoMemory && c.FailedPin != nil:
		return c.diagnoseMemory("the kernel found no memory for its pages")
	case c.Errno == ledger.ErrNoMemory:
		return diagnosis{report.RefusalOutOfMemory, fixDeviceFull, "the device or its driver has no memory for it"}
	case c.Errno == ledger.ErrAgain || c.Errno == ledger.ErrNoSpace:
		return diagnosis{report.RefusalDeviceLimit, fixDeviceFull, "the device has no more of them"}
	case c.Errno == ledger.ErrNotSupported || c.Errno == ledger.ErrNoMethod:
		return diagnosis{report.RefusalDeviceLimit, fixUnsupported, "the device or its driver does not support " + c.feature()}
	}
	return diagnosis{report.RefusalUnknown, fixArguments, c.wrongArgument()}
}

// diagnoseMemory blames a cgroup that is within a tenth of its limit.
func (c refusedCall) diagnoseMemory(what string) diagnosis {
	if limit := c.facts.Memory; limit.Exists() && limit.Wanted >= limit.Most-limit.Most/10 {
		return diagnosis{report.RefusalCgroupLimit, fixMemoryLimit, what + c.memoryLimit(", because ")}
	}
	return diagnosis{report.RefusalOutOfMemory, fixHostMemory, what + ", because the host or its NUMA node had none left"}
}

func (c refusedCall) memoryLimit(before string) string {
	limit := c.facts.Memory
	if !limit.Exists() {
		return ""
	}
	return fmt.Sprintf("%smemory.max of its cgroup %s is %s", before, limit.Name, layout.Bytes(limit.Most))
}

func (c refusedCall) holdings() string {
	held := 0
	for o := range c.Process.Objects {
		if o.Type == c.Object && o.Device == c.Device {
			held++
		}
	}
	return "; the process holds " + layout.Count(held)
}

func (c refusedCall) feature() string {
	switch {
	case c.DMABuf:
		return "this dma-buf"
	case c.Access&trace.AccessOnDemand != 0:
		return "such an on-demand registration"
	}
	return "what was asked for"
}

// wrongArgument knows the two checks that the RDMA core makes of every registration.
func (c refusedCall) wrongArgument() string {
	switch {
	case c.Errno != ledger.ErrInvalid || c.Object != trace.ObjectMR || c.Action != trace.ActionRegister:
	case c.Access&(trace.AccessRemoteWrite|trace.AccessRemoteAtomic) != 0 && c.Access&trace.AccessLocalWrite == 0:
		return "remote write and atomic access need IBV_ACCESS_LOCAL_WRITE too"
	case c.FailedPin != nil:
		return "the range is empty, or runs past the last address"
	}
	return ""
}

// probingFunction is where libfabric and UCX try out what a device can do, with memory of their own.
var probingFunction = regexp.MustCompile(`^(fi_getinfo|uct_md_open|uct_md_query_tl_resources)`)

// isProbe is false where something has run out: the program's real calls will meet that too.
func (c refusedCall) isProbe(reason report.Refusal) bool {
	if slices.Contains([]syscall.Errno{ledger.ErrNoMemory, ledger.ErrAgain, ledger.ErrNoSpace}, c.Errno) {
		return false
	}
	switch via := c.Stack.Via(); {
	case c.DMABuf && c.Errno == ledger.ErrBadFile:
		return true // NCCL and others pass no file, to see whether the call exists
	case c.Errno == ledger.ErrNoMethod && !c.DMABuf:
		return true // libibverbs goes on to the older command
	case via == "" || via == "librdmacm":
		return c.DMABuf && c.Empty() // librdmacm passes on what the program asks for
	case c.FailedPin == nil && !c.facts.Size.Exists():
		return true
	}
	return reason != report.RefusalNoSpace && slices.ContainsFunc(c.Stack.Frames, func(f trace.Frame) bool { return probingFunction.MatchString(f.Function) })
}

// introduce names the call as the program knows it.
func (c refusedCall) introduce() string {
	text := "ibv_create_" + c.Object.String()
	switch {
	case c.Object == trace.ObjectDEVX && c.Action == trace.ActionRegister:
		text = "mlx5dv_devx_umem_reg of " + extent(c.Range)
	case c.Object == trace.ObjectDEVX:
		text = "mlx5dv_devx_obj_create"
	case c.DMABuf:
		text = "ibv_reg_dmabuf_mr of " + layout.Bytes(c.Bytes())
	case c.Action == trace.ActionReregister:
		text = "ibv_rereg_mr of " + extent(c.Range)
	case c.Object == trace.ObjectMR && c.Start == 0 && c.Access&trace.AccessOnDemand != 0:
		text = "ibv_reg_mr of the whole address space"
	case c.Object == trace.ObjectMR:
		text = "ibv_reg_mr of " + extent(c.Range)
	}
	return text + onDevice(c.Device) + whereVia(c.Process, c.Stack, c.TID)
}
