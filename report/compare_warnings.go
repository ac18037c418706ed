package report

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// weaknesses lists what is wrong with the runs of one side.
func weaknesses(name string, runs []*Report) []string {
	var texts []string
	note := func(text func(*Report) string) {
		if found := firstOf(runs, text); found != "" {
			texts = append(texts, name+" "+found)
		}
	}
	note(whyInconclusive)
	note(func(r *Report) string {
		if r.Mode == trace.ModeList {
			return "comes from qtrace ls, which counts no faults"
		}
		return r.BlindSpot()
	})
	note(func(r *Report) string {
		return when(r.Warmed(), "was warmed by qtrace, so its lack of faults is not the provider's doing")
	})
	first, starts := runs[0], map[int64]bool{}
	note(func(r *Report) string {
		return when(r.Rank != first.Rank, "has different ranks, which are no repeats of one run; give each job a folder of its own")
	})
	note(func(r *Report) string {
		isCopy := starts[r.Start.UnixNano()] && !r.Start.IsZero()
		starts[r.Start.UnixNano()] = true
		return when(isCopy, "has one trace more than once, which makes its noise look smaller")
	})
	note(func(r *Report) string {
		return when(providerBuilds(r) != providerBuilds(first) || r.Host.Kernel != first.Host.Kernel || r.Warmed() != first.Warmed() || !sameScope(r.Scope, first.Scope),
			"has runs that are no repeats: they differ in provider, kernel, warming or narrowing")
	})
	return texts
}

// sudoHint is for an author whose new build seems to have done nothing. It is left out
// where the loader plainly was told of a build, or something else was under test.
func (c *Comparison) sudoHint() string {
	before, after := c.Before, c.After
	isOwnBuild := slices.ContainsFunc(after.Libraries, func(l Library) bool {
		return l.Provider && !strings.HasPrefix(strings.TrimPrefix(l.Path, "/usr"), "/lib")
	})
	faults, _ := c.Measure(QuantityDatapathFaults)
	fewer, more := min(faults.Before.Median, faults.After.Median), max(faults.Before.Median, faults.After.Median)
	isUnchanged := fewer > 0 && more-fewer <= more/10
	return when(after.Mode == trace.ModeRun && !isOwnBuild && isUnchanged && before.Host.Kernel == after.Host.Kernel,
		"; sudo drops LD_LIBRARY_PATH, so set it after sudo")
}

// changesMoreThanFaults reports whether the change was evidently about something other than the data path.
func (c *Comparison) changesMoreThanFaults() bool {
	return slices.ContainsFunc(c.Leading, func(q Quantity) bool { return q != QuantityDatapathFaults }) ||
		slices.ContainsFunc(slices.Concat(c.New, c.Resolved), func(f Finding) bool { return f.Rule != RuleDatapathFault && f.Severity != SeverityNote })
}

// otherDifferences lists the reasons why the change may not be due to what was meant to be tested.
func (c *Comparison) otherDifferences() []string {
	before, after := c.Before, c.After
	var warnings []string
	warn := func(condition bool, format string, args ...any) {
		if condition {
			warnings = append(warnings, fmt.Sprintf(format, args...))
		}
	}
	builds := providerBuilds(after)
	isAboutFaults := !c.changesMoreThanFaults()
	warn(builds != "" && builds == providerBuilds(before) && isAboutFaults && c.Warmed == BothSides{},
		"both runs used the same provider build (%s)%s", builds, c.sudoHint())
	queues := c.differentQueues()
	warn(queues != "", "the runs had different queues: %s", queues)
	gone := c.droppedOut()
	warn(gone != "" && sameScope(before.Scope, after.Scope), "AFTER names fewer buffers (%s): their memory may still be in use, so go by peak memory and not by the resident column", gone)
	warn(c.Datapath.Before == 0 && isAboutFaults, "BEFORE had no data-path faults to remove")
	warn(!sameScope(before.Scope, after.Scope), "the two reports were narrowed in different ways")
	warn((before.Mode == trace.ModeAttach) != (after.Mode == trace.ModeAttach), "only one of the runs was traced from its start")
	warn(before.Host.PageSize != after.Host.PageSize, "the page size changed from %s to %s",
		layout.Bytes(before.Host.PageSize), layout.Bytes(after.Host.PageSize))
	warn(before.Host.THP != after.Host.THP, "the mode of transparent huge pages changed from %q to %q", before.Host.THP, after.Host.THP)
	return warnings
}

func sameScope(x, y Scope) bool {
	return sameSet(x.Kinds, y.Kinds) && sameSet(x.Verbs, y.Verbs) && coversDevices(x, y) && coversDevices(y, x) && x.From == y.From && x.To == y.To
}

func sameSet[T comparable](x, y []T) bool {
	lacks := func(values []T) func(T) bool { return func(value T) bool { return !slices.Contains(values, value) } }
	return !slices.ContainsFunc(x, lacks(y)) && !slices.ContainsFunc(y, lacks(x))
}

// providerBuilds names the providers of a report by what tells their builds apart.
func providerBuilds(r *Report) string {
	builds := map[string]string{}
	for _, library := range r.Libraries {
		if !library.Provider {
			continue
		}
		if name, _, _ := strings.Cut(path.Base(library.Path), "."); library.BuildID == "" {
			builds[library.Path] = library.Path
		} else {
			name, _, _ = strings.Cut(name, "-rdmav")
			builds[library.BuildID] = name + " " + library.BuildID[:min(12, len(library.BuildID))]
		}
	}
	return strings.Join(slices.Sorted(maps.Values(builds)), ", ")
}

// differentQueues leaves out what a new provider may lay out as it likes.
func (c *Comparison) differentQueues() string {
	var differences []string
	for _, change := range c.Kinds {
		kind, x, y := change.Kind, change.Before, change.After
		if kind.IsQueue() && kind != trace.KindWRID && kind != trace.KindDoorbell && (x.Buffers != y.Buffers || x.PeakBytes != y.PeakBytes) {
			differences = append(differences, fmt.Sprintf("%s × %v of %s, then %s of %s",
				layout.Count(x.Buffers), kind, layout.Bytes(x.PeakBytes), layout.Count(y.Buffers), layout.Bytes(y.PeakBytes)))
		}
	}
	return strings.Join(differences, "; ")
}

// droppedOut lists the kinds of which AFTER has fewer buffers.
func (c *Comparison) droppedOut() string {
	var kinds []string
	for _, change := range c.Kinds {
		if x, y := change.Before, change.After; y.Buffers < x.Buffers && y.PeakBytes < x.PeakBytes {
			kinds = append(kinds, fmt.Sprintf("%s × %v, then %s", layout.Count(x.Buffers), change.Kind, layout.Count(y.Buffers)))
		}
	}
	return strings.Join(kinds, "; ")
}
