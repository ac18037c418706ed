package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// findingKey says which firings of a rule are repeats of one another.
type findingKey struct {
	rule     string
	severity Severity
	fix      string
	site     string
	comm     string
	kind     trace.Kind
	verb     trace.Verb
	process  *process // only where each process takes its findings with it
}

type finding struct {
	Finding
	key    findingKey
	serial uint64
	weight uint64 // of the firing that it describes
}

type findings map[findingKey]*finding

// A firing is one occasion on which a rule fires.
type firing struct {
	rule     string
	severity Severity // if not the rule's usual one
	process  *process
	head     trace.Header
	buffer   *buffer
	stack    *trace.Stack
	fix      string
	// The heaviest of the repeats gives the finding its message, and the first of equals.
	weight  uint64
	message func() string
}

func (a *Analyzer) keyOf(rule string, p *process, site string, kind trace.Kind, fix string) findingKey {
	key := findingKey{rule: rule, severity: severityOf(rule), fix: fix, site: site, comm: p.comm, kind: kind}
	if a.options.ForgetEnded {
		key.process = p
	}
	return key
}

// entryFor returns the entry of a table of findings for key, which is nil if
// it is new. Once the table is full, it makes the key less particular.
func entryFor[T any](a *Analyzer, table map[findingKey]*T, key *findingKey) *T {
	if table[*key] == nil && len(table) >= maxFindings {
		a.session.warnings.add(findingLimit)
		key.site, key.comm = "", ""
	}
	return table[*key]
}

// record enters f in a table and returns its finding, or nil if the options leave it out.
func (a *Analyzer) record(table *findings, f firing) *finding {
	p := f.process
	if !a.counts(p, f.head.Time) || f.buffer != nil && !a.scope.hasKind(f.buffer.kind()) {
		return nil
	}
	site := f.stack.CallSite()
	key := a.keyOf(f.rule, p, site, f.buffer.kind(), f.fix)
	key.severity = cmp.Or(f.severity, key.severity)
	found := entryFor(a, *table, &key)
	if found == nil {
		if *table == nil {
			*table = findings{}
		}
		found = &finding{key: key, serial: a.serial}
		(*table)[key] = found
	}
	if found.Count++; found.Count == 1 || f.weight > found.weight {
		found.weight = f.weight
		if f.buffer != nil && table == &a.findings {
			f.buffer.blamed = true
		}
		found.Finding = Finding{
			Rule: f.rule, Severity: key.severity, Message: f.message(), Fix: f.fix, Count: found.Count,
			PID: p.pid, TID: f.head.TID, Buffer: f.buffer.name(), CallSite: site, Kind: key.kind,
		}
	}
	return found
}

// fire is record for a finding that is certain, of which the caller may be told.
func (a *Analyzer) fire(table *findings, f firing) *finding {
	found := a.record(table, f)
	if found != nil && table == &a.findings {
		a.tell(found.Rule, found.Severity)
	}
	return found
}

func (a *Analyzer) tell(rule string, severity Severity) {
	if a.options.OnFinding != nil {
		a.options.OnFinding(rule, severity, 1)
	}
}

// checkState applies the rules that judge a state and not an event.
func (a *Analyzer) checkState(table *findings, p *process, t time.Duration, ending bool) {
	if !ending { // a process that has ended will fault no more
		a.checkCold(table, p, t)
	}
	a.checkLeaks(table, p, t, ending)
}

func (a *Analyzer) forgetFindings(p *process) {
	maps.DeleteFunc(a.findings, func(key findingKey, _ *finding) bool { return key.process == p })
	maps.DeleteFunc(a.datapath, func(key findingKey, _ *datapathFinding) bool { return key.process == p })
	a.crashes = slices.DeleteFunc(a.crashes, func(c crash) bool { return c.process == p })
}

func (a *Analyzer) describeFindings(processes []*process) []Finding {
	table := findings{}
	for key, found := range a.findings {
		if found.Count > 0 {
			clone := *found
			table[key] = &clone
		}
	}
	a.checkSuspects(&table)
	for _, p := range processes {
		a.checkState(&table, p, a.now, false)
	}
	all := slices.Collect(maps.Values(table))
	for _, found := range all {
		found.Message += repeats(found.Finding)
	}
	for _, group := range a.datapath {
		if group.faults > 0 {
			all = append(all, group.describe())
		}
	}
	slices.SortFunc(all, func(x, y *finding) int {
		return cmp.Or(graver(x.Finding, y.Finding), cmp.Compare(x.serial, y.serial),
			cmp.Compare(x.Message, y.Message), cmp.Compare(x.PID, y.PID), cmp.Compare(x.Fix, y.Fix))
	})
	described := make([]Finding, len(all))
	for i, found := range all {
		described[i] = found.Finding
		described[i].Host, described[i].Rank = a.session.start.Host.Name, a.session.start.Rank
	}
	return described
}

// graver orders findings by severity, then as the rules are listed, then by count.
func graver(x, y Finding) int {
	return cmp.Or(cmp.Compare(y.Severity, x.Severity), cmp.Compare(ruleIndex(x.Rule), ruleIndex(y.Rule)), cmp.Compare(y.Count, x.Count))
}

func repeats(f Finding) string {
	switch {
	case f.Count == 1:
		return ""
	case f.Rule == RuleColdBuffer:
		return " (and " + layout.Plural(f.Count-1, "more buffer") + " like it)"
	}
	return " (" + layout.Count(f.Count) + " times)"
}

// siteOf is [trace.Stack.CallSite] without formatting a stripped file's offset each time.
func (a *Analyzer) siteOf(stack *trace.Stack) string {
	site, ok := a.sites[stack]
	if !ok {
		if a.sites == nil || len(a.sites) >= maxSamples/8 {
			a.sites = map[*trace.Stack]string{}
		}
		site = stack.CallSite()
		a.sites[stack] = site
	}
	return site
}

// The words that messages share.

func threadOf(name string, tid int) string {
	if name == "" {
		return fmt.Sprintf("thread %d", tid)
	}
	return fmt.Sprintf("thread %s %d", name, tid)
}

// where gives " in SITE on THREAD", less what is not known.
func (p *process) where(stack *trace.Stack, tid int) string {
	text := within(stack)
	if tid != 0 {
		text += " on " + threadOf(p.threadName(tid), tid)
	}
	return text
}

func within(stack *trace.Stack) string {
	if site := stack.CallSite(); site != "" {
		return " in " + site
	}
	return ""
}

// introduce names b and says where it came from.
func (b *buffer) introduce() string {
	made := "created"
	if b.id.Kind == trace.KindMR || b.id.Kind == trace.KindDEVX {
		made = "registered"
	}
	switch site := within(b.stack); {
	case site != "":
		return b.name() + " (" + made + site + ")"
	case b.found:
		return b.name() + " (" + made + " before the trace)"
	}
	return b.name()
}

func extent(r trace.Range) string {
	return layout.Bytes(max(r.Start, r.End)-r.Start) + " at " + Address(r.Start).String()
}
