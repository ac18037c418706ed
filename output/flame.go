package output

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"qtrace/internal/layout"
	"qtrace/report"
)

type flameGraph struct {
	Title string
	Root  *flame // nil if it has no faults
	Open  bool
}

// A flame is a frame and all that it called.
type flame struct {
	Name     string
	Count    string
	Tip      string
	Class    string
	Width    float64 // percent of its caller's
	Children []*flame

	faults, datapath uint64
	callees          map[string]*flame
}

// Browsers flatten elements that nest 512 deep, and a frame takes two.
const maxFlameDepth = 200

// flameGraphs returns the graphs of each report, in which a fault is equally wide. The data path
// has a graph of its own, since a program's start alone takes more faults than its rings have pages.
func flameGraphs(reports []*report.Report) [][]flameGraph {
	graphs := make([][]flameGraph, len(reports))
	for i, title := range []string{"Faults in the data path", "All faults"} {
		var most uint64
		roots := make([]*flame, len(reports))
		for side, r := range reports {
			roots[side] = &flame{Name: "all"}
			for s := range r.Samples {
				if sample := &r.Samples[s]; i > 0 || isDatapath(sample) {
					path, _ := first(flamePath(sample), maxFlameDepth)
					roots[side].add(path, sample)
				}
			}
			most = max(most, roots[side].faults)
		}
		if most == 0 {
			continue
		}
		for side, root := range roots {
			graph := flameGraph{Title: title + ": " + layout.Count(root.faults), Open: len(graphs[side]) == 0}
			if root.faults > 0 {
				root.finish(most)
				graph.Root, root.Width = root, max(0.5, percent(root.faults, most))
			} else if len(reports[side].Samples) == 0 { // as in a saved JSON report
				graph.Title = title + ": no stacks"
			}
			graphs[side] = append(graphs[side], graph)
		}
	}
	return graphs
}

func isDatapath(sample *report.Sample) bool {
	return report.IsDatapathFault(sample.Phase, sample.Kind, sample.Verb, false)
}

func (f *flame) add(path []string, sample *report.Sample) {
	f.faults += sample.Faults
	if isDatapath(sample) {
		f.datapath += sample.Faults
	}
	if len(path) == 0 {
		return
	}
	if f.callees == nil {
		f.callees = map[string]*flame{}
	}
	if f.callees[path[0]] == nil {
		f.callees[path[0]] = &flame{Name: path[0]}
	}
	f.callees[path[0]].add(path[1:], sample)
}

// finish orders the callees and drops those narrower than a pixel, which bounds the page's size.
func (f *flame) finish(total uint64) {
	f.Tip = fmt.Sprintf("%s: %s, %s in the data path", f.Name, layout.Plural(f.faults, "fault"), layout.Count(f.datapath))
	f.Count = layout.Count(f.faults)
	f.Class = cmp.Or(when(f.datapath == 0, "cool"), when(len(f.callees) == 0, "hot"), "warm")
	for _, name := range slices.Sorted(maps.Keys(f.callees)) {
		if callee := f.callees[name]; callee.faults >= total/2000 {
			callee.Width = percent(callee.faults, f.faults)
			callee.finish(total)
			f.Children = append(f.Children, callee)
		}
	}
}
