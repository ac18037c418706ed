package saved

import (
	"slices"

	"qtrace/analysis"
	"qtrace/probes"
	"qtrace/report"
	"qtrace/trace"
)

// maxUnnamed bounds the warnings about files that stay without names.
const maxUnnamed = 8

// replayNamed is replay with the names and lines from debug files, if there are any.
func (f *file) replayNamed(options analysis.Options, debugFiles *probes.DebugFiles) (*report.Report, error) {
	if debugFiles == nil {
		return f.replay(options)
	}
	var unnamed []string
	f.events.OnStack(func(stack *trace.Stack) {
		if err := debugFiles.Name(stack); err != nil {
			if warning := "--debug-dir: " + err.Error(); len(unnamed) < maxUnnamed && !slices.Contains(unnamed, warning) {
				unnamed = append(unnamed, warning)
			}
		}
	})
	result, err := f.replay(options)
	if err == nil {
		result.Warnings = append(result.Warnings, unnamed...)
	}
	return result, err
}
