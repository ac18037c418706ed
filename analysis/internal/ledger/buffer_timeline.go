package ledger

import (
	"slices"
	"time"

	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

// maxBufferRows leaves each row a hundred steps, even if all buffers fault all the time.
const maxBufferRows = 256

// bufferTimeline counts the faults of the first buffers that have any, and those of the rest by kind.
type bufferTimeline struct {
	doublings int // of the step, which begins as a millisecond
	rows      []*bufferRow
	byKey     map[bufferRowKey]*bufferRow
	slices    int
	last      *bufferRow // saves most faults the lookup
}

type bufferRowKey struct {
	buffer *Buffer // nil for the rest of a kind
	kind   trace.Kind
}

type bufferRow struct {
	bufferRowKey
	slices []report.BufferSlice
}

func (t *bufferTimeline) rowOf(b *Buffer) *bufferRow {
	if t.last != nil && t.last.buffer == b {
		return t.last
	}
	key := bufferRowKey{buffer: b}
	if t.last = t.byKey[key]; t.last == nil && len(t.rows) >= maxBufferRows {
		key = bufferRowKey{kind: b.Kind()}
		t.last = t.byKey[key]
	}
	if t.last == nil {
		if t.byKey == nil {
			t.byKey = map[bufferRowKey]*bufferRow{}
		}
		t.last = &bufferRow{bufferRowKey: key}
		t.byKey[key], t.rows = t.last, append(t.rows, t.last)
	}
	return t.last
}

// count takes a fault that began so long after the report's start.
func (t *bufferTimeline) count(b *Buffer, at, stall time.Duration, phase report.Phase, s sign) {
	ms := int(max(0, at) / time.Millisecond)
	for ms>>t.doublings >= limits.TimeSteps || t.slices >= limits.TimeSlices {
		t.widen()
	}
	slice := t.slice(t.rowOf(b), ms>>t.doublings)
	count := &slice.Datapath
	if phase == report.PhaseSetup {
		count, stall = &slice.Setup, 0
	}
	// A buffer without a row may have changed its kind since the fault was counted.
	if s == plus || *count > 0 {
		s.count(count)
		s.time(&slice.Stall, stall)
	}
}

func (t *bufferTimeline) slice(row *bufferRow, step int) *report.BufferSlice {
	at := len(row.slices)
	for at > 0 && row.slices[at-1].Step >= step {
		at--
	}
	if at == len(row.slices) || row.slices[at].Step != step {
		row.slices = slices.Insert(row.slices, at, report.BufferSlice{Step: step})
		t.slices++
	}
	return &row.slices[at]
}

func (t *bufferTimeline) widen() {
	t.doublings, t.slices = t.doublings+1, 0
	for _, row := range t.rows {
		old := row.slices
		row.slices = nil
		for _, narrow := range old {
			wide := t.slice(row, narrow.Step/2)
			wide.Setup, wide.Datapath, wide.Stall = wide.Setup+narrow.Setup, wide.Datapath+narrow.Datapath, wide.Stall+narrow.Stall
		}
	}
}

// BufferTimeline returns the faults of each buffer over time. It is zero where ended buffers are forgotten.
func (l *Ledger) BufferTimeline() (line report.BufferTimeline) {
	if l.ForgetEnded {
		return line
	}
	line.Step = time.Millisecond << l.bufferTimeline.doublings
	for _, row := range l.bufferTimeline.rows {
		out := report.BufferRow{Identity: report.Identity{Kind: row.kind}}
		if row.buffer != nil {
			out.Identity = *row.buffer.ID
		}
		out.Slices = slices.DeleteFunc(slices.Clone(row.slices), func(s report.BufferSlice) bool { return s.Setup+s.Datapath == 0 })
		if len(out.Slices) > 0 {
			line.Rows = append(line.Rows, out)
		}
	}
	return line
}
