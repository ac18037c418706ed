package output

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"qtrace/analysis"
	"qtrace/internal/fields"
	"qtrace/internal/spelling"
	"qtrace/trace"
)

// EventFilter chooses among events. The zero value keeps all. Losses, and notices that
// make a trace incomplete, are always kept, so that a short list is never a false one.
type EventFilter struct {
	// Types keeps only events of these types, and the calls whose activity has one of these names.
	Types []EventType
	// Least keeps only the events that took at least this long.
	Least time.Duration
}

// EventType is the name of a type of event, as the event formats write it, or of a [trace.Activity].
type EventType string

func (t EventType) String() string { return string(t) }

// EventTypes returns the name of every [EventType], in order.
func EventTypes() []string {
	names := trace.EventNames()
	for what := trace.ActivityFault; what <= trace.ActivityMprotect; what++ {
		names = append(names, what.String())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// UnmarshalText accepts a name. Its error lists them all.
func (t *EventType) UnmarshalText(name []byte) error {
	for _, known := range EventTypes() {
		if typed := spelling.Fold(string(name)); typed == spelling.Fold(known) || typed == spelling.Fold(known)+"s" {
			*t = EventType(known)
			return nil
		}
	}
	return fmt.Errorf("unknown event type %q; use one of %s", name, strings.Join(EventTypes(), ", "))
}

// IsZero reports whether f keeps every event.
func (f EventFilter) IsZero() bool { return len(f.Types) == 0 && f.Least <= 0 }

// Filter makes w write only the events that f keeps.
func (w *EventWriter) Filter(f EventFilter) {
	if !f.IsZero() && w.encoder != nil {
		w.encoder = &filteredEvents{eventEncoder: w.encoder, filter: f}
	}
}

type filteredEvents struct {
	eventEncoder
	filter EventFilter
	fields eventFields
}

func (f *filteredEvents) event(b []byte, event trace.Event, about analysis.Attribution) []byte {
	if !f.keeps(event) {
		return b
	}
	return f.eventEncoder.event(b, event, about)
}

func (f *filteredEvents) keeps(event trace.Event) bool {
	what := trace.ActivityUnknown
	var isSum bool // of many short faults or calls
	switch e := event.(type) {
	case *trace.Loss:
		return true
	case *trace.Notice:
		if e.Incomplete {
			return true
		}
	case *trace.Operation:
		what = e.Activity
	case *trace.Control:
		what = e.Activity()
	case *trace.Flood:
		what, isSum = trace.ActivityFault, true
	case *trace.AdviceTally:
		what, isSum = trace.ActivityMadvise, true
	}
	name := f.fields.describe(event, analysis.Attribution{})
	if types := f.filter.Types; len(types) > 0 && !slices.Contains(types, EventType(name)) && !slices.Contains(types, EventType(what.String())) {
		return false
	}
	return f.filter.Least <= 0 || !isSum && slices.ContainsFunc(f.fields.list.Fields, func(field fields.Field) bool {
		return field.Key == "duration" && time.Duration(field.Number) >= f.filter.Least
	})
}
