package output

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

// footer has the totals, and says where and how the trace was taken.
func footer(r *report.Report, limit limits) []note {
	var notes []note
	if r.Mode != trace.ModeList {
		notes = append(notes, note{"faults", layout.Quiet, faultTotals(r)})
	}
	if text := forkProtection(r); text != "" {
		notes = append(notes, note{"fork", layout.Quiet, text})
	}
	return append(notes, environment(r, limit)...)
}

func faultTotals(r *report.Report) string {
	var faults, processes uint64
	for _, p := range r.Processes {
		faults += p.Faults
		processes += max(1, p.Folded)
	}
	return joinKnown("; ",
		fmt.Sprintf("%s in %s, %s of them on other memory", layout.Count(faults), layout.Plural(processes, "process"), layout.Count(r.OtherFaults)),
		when(!r.Latency, "not timed"),
		when(r.Lost > 0, layout.Plural(r.Lost, "event")+" lost"),
		when(r.CommandStatus > 0, "the command's status was "+strconv.Itoa(r.CommandStatus)))
}

func forkProtection(r *report.Report) string {
	p := r.ForkProtection
	if len(r.Buffers) == 0 && !p.InForce && !p.Requested {
		return ""
	}
	state := "DONTFORK protection is not in force"
	if p.InForce {
		state = "DONTFORK protection is in force"
	} else if p.Requested {
		state = "DONTFORK protection was asked for but is not in force"
	}
	need := map[trace.Answer]string{
		trace.Yes:     "this kernel needs it",
		trace.No:      "this kernel does not need it",
		trace.Unknown: "whether this kernel needs it is unknown",
	}[p.Needed]
	return joinKnown("; ", state, need, when(p.Forks > 0, layout.Plural(p.Forks, "fork")+" with pinned memory"))
}

func kernel(r *report.Report) string {
	return joinKnown(", ", joinKnown(" ", r.Host.Kernel, when(!strings.HasSuffix(r.Host.Kernel, r.Host.Arch), r.Host.Arch)), layout.Bytes(r.Host.PageSize)+" pages", "THP "+cmp.Or(r.Host.THP, "unknown"))
}

func providers(r *report.Report) []string {
	var texts []string
	for _, library := range r.Libraries {
		if library.Provider {
			// Twelve digits tell two builds apart, and leave room for the path.
			id := library.BuildID[:min(12, len(library.BuildID))]
			texts = append(texts, library.Path+" (build "+cmp.Or(id, "unknown")+")")
		}
	}
	return texts
}

// environment says where and how the trace was taken.
func environment(r *report.Report, limit limits) []note {
	var notes []note
	if text := scope(r); text != "" {
		notes = append(notes, note{"only", layout.Strong, text})
	}
	if name := soleWorkload(r); name != "" {
		notes = append(notes, note{"in", layout.Quiet, name})
	}
	hooks := when(r.Hooks != trace.MechanismAuto, r.Hooks.String()+" hooks")
	if r.Hooks == trace.MechanismTracepoint {
		hooks = "raw tracepoints (they tax every syscall)"
	}
	notes = append(notes, note{"kernel", layout.Quiet, joinKnown(", ", kernel(r), when(r.Mode != trace.ModeList, hooks))})
	return append(notes, labelled("provider", layout.Quiet, providers(r), max(2, limit.items))...)
}
