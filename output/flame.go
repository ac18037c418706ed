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
	Root  *flame
	Open  bool
}

// A flame is a frame and all that it called.
type flame struct {
	Name     string
	Tip      string
	Class    string
	Width    float64 // percent of its caller's
	Children []*flame

	faults, datapath uint64
	callees          map[string]*flame
}

// Browsers flatten elements that nest 512 deep, and a frame takes two.
const maxFlameDepth = 200

// flameGraphs gives the data path a graph of its own, since a program's start
// alone takes more faults than its rings have pages.
func flameGraphs(r *report.Report) []flameGraph {
	var graphs []flameGraph
	for i, title := range []string{"Faults in the data path", "All faults"} {
		root := &flame{Name: "all", Width: 100}
		for s := range r.Samples {
			if sample := &r.Samples[s]; i > 0 || isDatapath(sample) {
				path, _ := first(flamePath(sample), maxFlameDepth)
				root.add(path, sample)
			}
		}
		if root.faults > 0 {
			root.finish(root.faults)
			graphs = append(graphs, flameGraph{title, root, len(graphs) == 0})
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
	f.Class = cmp.Or(when(f.datapath == 0, "cool"), when(len(f.callees) == 0, "hot"), "warm")
	for _, name := range slices.Sorted(maps.Keys(f.callees)) {
		if callee := f.callees[name]; callee.faults >= total/2000 {
			callee.Width = percent(callee.faults, f.faults)
			callee.finish(total)
			f.Children = append(f.Children, callee)
		}
	}
}
