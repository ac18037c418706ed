package output

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"qtrace/analysis"
	"qtrace/internal/layout"
	"qtrace/trace"
)

const clockFormat = "15:04:05.000000"

func reportDocument(r *analysis.Report, limit limits) document {
	d := document{Alerts: alerts(r, limit)}
	d.Verdict, d.Tone = verdict(r)
	findings := findingSection(r.Findings, limit)
	switch {
	case r.Mode == trace.ModeList:
		d.add(append(listing(r), findings)...)
	case limit == roomy: // a page is read from its top, and a terminal from its prompt
		d.add(findings, crashSection(r, limit), rankSection(r, limit), bufferSection(r, limit), stallSection(r, limit),
			madviseSection(r, limit), residencySection(r, limit))
	default:
		d.add(rankSection(r, limit), bufferSection(r, limit), stallSection(r, limit), madviseSection(r, limit), crashSection(r, limit), findings)
	}
	if r.Mode != trace.ModeList {
		d.Footer = append(d.Footer, note{"faults", layout.Quiet, faultTotals(r)})
	}
	if text := forkProtection(r); text != "" {
		d.Footer = append(d.Footer, note{"fork", layout.Quiet, text})
	}
	d.Footer = append(d.Footer, setting(r, limit)...)
	return d
}

func rankSection(r *analysis.Report, limit limits) section {
	s := section{Title: "Ranks", Table: layout.Table{Columns: []layout.Column{
		{Title: "rank"}, {Title: "host"}, {Title: "faults", Right: true}, {Title: "datapath", Right: true},
		{Title: "stall", Right: true}, {Title: "worst", Right: true}, {Title: "trace"},
	}}}
	ranks := slices.Clone(r.Ranks)
	slices.SortStableFunc(ranks, func(a, b analysis.Rank) int {
		return cmp.Or(cmp.Compare(min(1, len(b.StandsOut)), min(1, len(a.StandsOut))), cmp.Compare(b.Datapath, a.Datapath))
	})
	ranks, left := first(ranks, max(4, limit.items))
	s.Notes = leftOut(left, "rank")
	for _, rank := range ranks {
		s.Table.Add(slices.Concat(
			layout.Text(when(rank.Rank >= 0, strconv.Itoa(rank.Rank)), rank.Host, layout.Count(rank.Faults)),
			[]layout.Cell{figure(rank.Datapath, layout.Warning)},
			layout.Text(elapsed(rank.Stall), elapsed(rank.WorstStall), when(!rank.Complete, "incomplete")))...)
		if rank.StandsOut != "" {
			s.Notes = append(s.Notes, note{"outlier", layout.Warning, rankName(rank) + when(rank.Rank >= 0, " on "+rank.Host) + ": " + rank.StandsOut})
		}
	}
	return s
}

func stallSection(r *analysis.Report, limit limits) section {
	s := section{Title: "Longest stalls", Table: layout.Table{Columns: []layout.Column{
		{Title: "longest stalls"}, {Title: "took", Right: true}, {Title: "host"}, {Title: "thread"}, {Title: "memory"},
		{Title: "cause"}, {Title: "verb", Optional: true}, {Title: "call site", Optional: true},
	}}}
	severalHosts := slices.ContainsFunc(r.Ranks, func(rank analysis.Rank) bool { return rank.Host != r.Host.Name })
	stalls, _ := first(r.Stalls, limit.stalls)
	for _, stall := range stalls {
		s.Table.Add(layout.Text(stall.Time.Format(clockFormat), layout.Duration(stall.Duration), when(severalHosts, stall.Host),
			joinKnown(" ", stall.Thread, strconv.Itoa(stall.TID)), cmp.Or(stall.Buffer, fileName(stall.Mapping), stall.Address.String()),
			stall.Cause.String(), stall.Verb.String(), stall.CallSite)...)
	}
	return s
}

func fileName(mapping string) string { return mapping[strings.LastIndexByte(mapping, '/')+1:] }

func madviseSection(r *analysis.Report, limit limits) section {
	s := section{Title: "madvise", Table: layout.Table{Columns: []layout.Column{
		{Title: "madvise"}, {Title: "calls", Right: true}, {Title: "failed", Right: true}, {Title: "bytes", Right: true},
		{Title: "time", Right: true}, {Title: "process_madvise", Right: true}, {Title: "on"},
	}}}
	add := func(name string, m analysis.Madvise, on string, nested bool) {
		s.Table.Rows = append(s.Table.Rows, layout.Row{Nested: nested, Cells: slices.Concat(
			layout.Text(name, layout.Count(m.Calls)), []layout.Cell{figure(m.Failed, layout.Warning)},
			layout.Text(layout.Bytes(m.Bytes), elapsed(m.Time), when(m.Remote > 0, layout.Count(m.Remote)), on))})
	}
	worstFirst := func(a, b analysis.Madvise) int {
		return cmp.Or(cmp.Compare(b.Failed, a.Failed), cmp.Compare(b.Calls, a.Calls), cmp.Compare(b.Bytes, a.Bytes))
	}
	type advised struct {
		buffer *analysis.Buffer
		analysis.Madvise
	}
	byAdvice := map[trace.Advice][]advised{}
	for i := range r.Buffers {
		for _, m := range r.Buffers[i].Madvise {
			byAdvice[m.Advice] = append(byAdvice[m.Advice], advised{&r.Buffers[i], m})
		}
	}
	totals, left := first(slices.SortedStableFunc(slices.Values(r.Madvise), worstFirst), limit.advice)
	for _, total := range totals {
		buffers := byAdvice[total.Advice]
		if len(buffers) == 1 {
			add(total.Advice.String(), total, bufferName(buffers[0].buffer), false)
			continue
		}
		add(total.Advice.String(), total, when(len(buffers) > 0, layout.Plural(len(buffers), "buffer")), false)
		slices.SortStableFunc(buffers, func(a, b advised) int { return worstFirst(a.Madvise, b.Madvise) })
		buffers, _ = first(buffers, limit.members)
		for _, b := range buffers {
			add(bufferName(b.buffer), b.Madvise, "", true)
		}
	}
	s.Notes = leftOut(left, "advice value")
	return s
}

func forkProtection(r *analysis.Report) string {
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

func crashSection(r *analysis.Report, limit limits) section {
	var texts []string
	for _, c := range r.Crashes {
		texts = append(texts, fmt.Sprintf("%s %s %d (parent %d)%s %s %s%s%s: %s",
			c.Time.Format(clockFormat), c.Comm, c.PID, c.Parent, when(len(r.Ranks) > 0, " on "+c.Host),
			cmp.Or(when(c.Handled, "handled"), "died of"), c.Signal,
			when(c.Address != 0, " at "+c.Address.String()), when(c.CallSite != "", " in "+c.CallSite), c.Range))
	}
	return section{Title: "Crashes", Notes: labelled("crash", layout.Bad, texts, max(2, limit.items))}
}

// findingSection prints a fix once, under all the findings that it mends. Every
// rule that fired gets at least one finding and its fix, whatever the limits.
func findingSection(findings []analysis.Finding, limit limits) section {
	type key struct {
		rule, fix string
		severity  analysis.Severity
	}
	var keys []key
	messages := map[key][]string{}
	for _, f := range findings {
		k := key{f.Rule, f.Fix, f.Severity}
		if messages[k] == nil {
			keys = append(keys, k)
		}
		messages[k] = append(messages[k], f.Message)
	}
	s := section{Title: "Findings"}
	left, fixes := len(findings), map[string]int{}
	for _, k := range keys {
		if fixes[k.rule]++; fixes[k.rule] > limit.fixes {
			continue
		}
		shown, _ := first(messages[k], limit.messages)
		left -= len(shown)
		for _, message := range shown {
			s.Notes = append(s.Notes, note{k.severity.String(), severityTones[k.severity], k.rule + ": " + message})
		}
		if k.fix != "" {
			s.Notes = append(s.Notes, note{"fix", layout.Good, k.fix})
		}
	}
	s.Notes = append(s.Notes, leftOut(left, "finding")...)
	return s
}

func faultTotals(r *analysis.Report) string {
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

func kernel(r *analysis.Report) string {
	return joinKnown(", ", joinKnown(" ", r.Host.Kernel, when(!strings.HasSuffix(r.Host.Kernel, r.Host.Arch), r.Host.Arch)), layout.Bytes(r.Host.PageSize)+" pages", "THP "+cmp.Or(r.Host.THP, "unknown"))
}

func providers(r *analysis.Report) []string {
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

// setting says where and how the trace was taken.
func setting(r *analysis.Report, limit limits) []note {
	var notes []note
	if text := scope(r); text != "" {
		notes = append(notes, note{"only", layout.Strong, text})
	}
	hooks := when(r.Hooks != trace.MechanismAuto, r.Hooks.String()+" hooks")
	if r.Hooks == trace.MechanismTracepoint {
		hooks = "raw tracepoints (they tax every syscall)"
	}
	notes = append(notes, note{"kernel", layout.Quiet, joinKnown(", ", kernel(r), when(r.Mode != trace.ModeList, hooks))})
	return append(notes, labelled("provider", layout.Quiet, providers(r), max(2, limit.items))...)
}
