package analysis

import (
	"fmt"

	"qtrace/internal/layout"
)

// The limits that keep memory flat. docs/json.md lists them.
const (
	historyLength     = 1 << 16 // faults that wait for a name; up to twice as many are held
	minEndedBuffers   = 1 << 14 // or as many as were ever alive at once
	maxEndedProcesses = 1 << 12
	maxSamples        = 1 << 15
	maxFindings       = 1 << 10
	maxCrashes        = 1 << 10
	maxMerged         = 1 << 16 // processes, and buffers, of a merged report
	maxDropped        = 1 << 12 // separate dropped ranges of one pinned buffer
)

// What a report says once a limit has cost it some detail.
var (
	historyLimit = limitText("some setup faults may count as other faults: only the last %s faults wait for a buffer to be named", historyLength)
	bufferLimit  = limitText("past %s ended buffers the oldest are summed up by device and kind; the totals are exact", minEndedBuffers)
	processLimit = limitText("past %s ended processes the oldest are summed up under pid 0; the totals are exact", maxEndedProcesses)
	sampleLimit  = limitText("past %s different stacks, profiles count faults without their stack", maxSamples)
	findingLimit = limitText("past %s findings, repeats are folded whatever their call site", maxFindings)
	crashLimit   = limitText("only the first %s crashes are listed", maxCrashes)
	mergeLimit   = limitText("past %s processes or buffers a merged report sums up the rest; the totals are exact", maxMerged)
	droppedLimit = limitText("stale-pin watches only the first %s dropped ranges of a buffer", maxDropped)
)

func limitText(format string, limit int) string { return fmt.Sprintf(format, layout.Count(limit)) }

// retained holds ended things until there are too many, and then gives up the
// oldest, sparing those that a reader is likelier to look for.
type retained[T comparable] struct {
	plain, notable []T
}

func (r *retained[T]) push(value T, notable bool) {
	if notable {
		r.notable = append(r.notable, value)
	} else {
		r.plain = append(r.plain, value)
	}
}

// excess removes and returns one value if there are more than limit.
func (r *retained[T]) excess(limit int) (value T, ok bool) {
	if len(r.plain)+len(r.notable) <= limit {
		return value, false
	}
	// What has only just ended still gets late events, so some plain ones always stay.
	queue := &r.plain
	if len(r.plain) <= limit/4 {
		queue = &r.notable
	}
	value, (*queue)[0] = (*queue)[0], value
	*queue = (*queue)[1:]
	return value, true
}

func (r *retained[T]) all(yield func(T) bool) {
	for _, queue := range [][]T{r.plain, r.notable} {
		for _, value := range queue {
			if !yield(value) {
				return
			}
		}
	}
}
