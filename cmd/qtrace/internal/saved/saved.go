// Package saved reads what qtrace saved, recordings and JSON reports, into one report.
package saved

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"qtrace/analysis"
	"qtrace/internal/layout"
	"qtrace/probes"
	"qtrace/report"
)

// Options say what to make of the files.
type Options struct {
	// Scope applies to each recording. With an Observer they are read one after
	// another, the earliest first.
	Scope    analysis.Options
	From, To Moment
	// Needs, unless empty, names what the caller wants that only a recording has.
	Needs string
	// DebugDirs are where the debug files lie that name what a recording has no names for.
	DebugDirs []string

	debugFiles *probes.DebugFiles // nil without DebugDirs
}

// Load merges the files. A folder stands for its *.qt files, and "-" for standard input.
func Load(paths []string, options Options) (_ *report.Report, err error) {
	if len(options.DebugDirs) > 0 {
		if options.debugFiles, err = probes.OpenDebugFiles(options.DebugDirs); err != nil {
			return nil, err
		}
		defer options.debugFiles.Close()
	}
	paths = Files(paths)
	workers := runtime.GOMAXPROCS(0)
	if options.Scope.Observer != nil {
		workers = 1
		if paths, err = byStart(paths); err != nil {
			return nil, err
		}
	}
	merger := newChosenMerger(options.Scope)
	var repeats repeats
	for path, next := range loadAll(paths, options, workers) {
		if next.err != nil {
			return nil, next.err
		}
		repeats.add(path, next.report)
		merger.add(next.report)
	}
	merged := merger.report()
	merged.Warnings = append(merged.Warnings, repeats.warnings()...)
	return merged, nil
}

// Files replaces each folder among paths with the *.qt files in it, if it has any.
func Files(paths []string) []string {
	var files []string
	for _, path := range paths {
		before := len(files)
		if info, err := os.Stat(path); err == nil && info.IsDir() && path != "-" {
			entries, _ := os.ReadDir(path) // opening the folder as a file gives the same error
			for _, entry := range entries {
				// Archives made on macOS have a hidden ._ file beside each.
				if name := entry.Name(); filepath.Ext(name) == ".qt" && !strings.HasPrefix(name, ".") {
					files = append(files, filepath.Join(path, name))
				}
			}
		}
		if len(files) == before {
			files = append(files, path)
		}
	}
	return files
}

// byStart also finds a bad file before any event of another has been written.
func byStart(paths []string) ([]string, error) {
	starts := map[string]time.Time{}
	for _, path := range paths {
		if info, err := os.Stat(path); path == "-" || err == nil && !info.Mode().IsRegular() {
			continue // a pipe can be read only once
		}
		f, err := open(path)
		if err != nil {
			return nil, err
		}
		if f.start != nil {
			starts[path] = f.start.Wall
		}
		if err := f.Close(); err != nil {
			return nil, named(path, err)
		}
	}
	return slices.SortedStableFunc(slices.Values(paths), func(a, b string) int { return starts[a].Compare(starts[b]) }), nil
}

type loaded struct {
	report *report.Report
	err    error
}

// loadAll yields in the order of paths, and reads no more than workers files ahead.
func loadAll(paths []string, options Options, workers int) func(func(string, loaded) bool) {
	return func(yield func(string, loaded) bool) {
		var pending []chan loaded
		for i, path := range paths {
			for len(pending) < workers && i+len(pending) < len(paths) {
				next, done := paths[i+len(pending)], make(chan loaded, 1)
				pending = append(pending, done)
				go func() {
					result, err := load(next, options)
					done <- loaded{result, err}
				}()
			}
			if !yield(path, <-pending[0]) {
				return
			}
			pending = pending[1:]
		}
	}
}

func load(path string, options Options) (*report.Report, error) {
	f, err := open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	result, err := f.narrowed(options)
	if err != nil {
		return nil, named(path, err)
	}
	return result, nil
}

func (f *file) narrowed(options Options) (_ *report.Report, err error) {
	scope := options.Scope
	if f.report == nil {
		if scope.From, scope.To, err = f.window(options.From, options.To); err != nil {
			return nil, err
		}
		return f.replayNamed(scope, options.debugFiles)
	}
	for _, need := range []struct {
		what   string
		wanted bool
	}{
		{options.Needs, options.Needs != ""},
		{"--debug-dir", len(options.DebugDirs) > 0},
		{"--verb", len(scope.Verbs) > 0},
		{"--pid", len(scope.PIDs) > 0},
		{"--from", options.From.since != nil},
		{"--to", options.To.since != nil},
	} {
		if need.wanted {
			return nil, fmt.Errorf("%s needs the events, which a JSON report lacks; use a recording, made with --record FILE", need.what)
		}
	}
	return f.report.NarrowWorkloads(scope.Pods, scope.Jobs).NarrowDevices(scope.Devices).Narrow(scope.Kinds), nil
}

// repeats finds the files that hold one trace, as a glob over copies gives them.
type repeats struct {
	first   map[identity]string
	example string
	count   int
}

type identity struct {
	host  string
	rank  int
	start int64
}

func (r *repeats) add(path string, loaded *report.Report) {
	if r.first == nil {
		r.first = map[identity]string{}
	}
	id := identity{loaded.Host.Name, loaded.Rank, loaded.Start.Add(-loaded.Scope.From).UnixNano()} // snapshots begin later than their trace
	if first, seen := r.first[id]; !seen {
		r.first[id] = path
	} else if r.count++; r.count == 1 {
		r.example = displayName(path) + " holds the same trace as " + displayName(first)
	}
}

func (r *repeats) warnings() []string {
	switch r.count {
	case 0:
		return nil
	case 1:
		return []string{r.example + ", and both are counted"}
	}
	return []string{r.example + "; " + layout.Count(r.count) + " files are such repeats, and all are counted"}
}
