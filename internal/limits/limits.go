// Package limits has the bounds that keep memory flat, in a long trace and in
// a report that is merged from many.
package limits

import (
	"fmt"
	"slices"

	"qtrace/internal/layout"
)

// The limits. docs/json.md lists those that can cost a report some detail.
const (
	History        = 1 << 16 // faults that wait for a name; up to an eighth more are held
	EndedBuffers   = 1 << 14 // or as many as were ever alive at once
	RecentBuffers  = 1 << 9  // the same in a trace without end
	EndedProcesses = 1 << 12
	Samples        = 1 << 15
	SampleFrames   = 1 << 19 // in the stacks of all samples
	Findings       = 1 << 10
	Crashes        = 1 << 10
	Merged         = 1 << 16 // processes, and buffers, of a merged report
	Stalls         = 10
	// List bounds the warnings, devices and libraries, of which a traced process can cause any number.
	List = 256
)

const buffersFolded = "past %s ended buffers the oldest are summed up by device and kind; the totals are exact"

// What a report says once a limit has cost it some detail.
var (
	HistoryWarning        = Warning("some setup faults may count as other faults: only the last %s faults wait for a buffer to be named", History)
	EndedBuffersWarning   = Warning(buffersFolded, EndedBuffers)
	RecentBuffersWarning  = Warning(buffersFolded, RecentBuffers)
	EndedProcessesWarning = Warning("past %s ended processes the oldest are summed up under pid 0; the totals are exact", EndedProcesses)
	SamplesWarning        = Warning("past %s different stacks, or fewer deep ones, profiles count faults without their stack", Samples)
	FindingsWarning       = Warning("past %s findings, repeats are folded whatever their call site", Findings)
	CrashesWarning        = Warning("only the first %s crashes are listed", Crashes)
	MergedWarning         = Warning("past %s processes or buffers a merged report sums up the rest; the totals are exact", Merged)
)

// ListWarning ends a list of texts that is full.
const ListWarning = "there is more than this list can hold"

// Warning formats a text that has one %s for the limit.
func Warning(format string, limit int) string { return fmt.Sprintf(format, layout.Count(limit)) }

// AppendNew appends value, unless list has it already or has [List] entries.
func AppendNew[T comparable](list []T, value T) []T {
	if len(list) >= List || slices.Contains(list, value) {
		return list
	}
	return append(list, value)
}
