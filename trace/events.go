package trace

import (
	"reflect"

	"qtrace/internal/fields"
)

// eventTypes has each event but [Fault] under its tag in a recording. A tag is
// never changed or used again. Those from 62 to 95 are taken.
var eventTypes = [...]func() storedEvent{
	0:  newEvent[Start],
	1:  newEvent[Stop],
	2:  newEvent[Device],
	3:  newEvent[Library],
	4:  newEvent[Loss],
	5:  newEvent[Notice],
	6:  newEvent[Process],
	7:  newEvent[Exec],
	8:  newEvent[Exit],
	9:  newEvent[Thread],
	10: newEvent[Signal],
	11: newEvent[Usage],
	12: newEvent[Buffer],
	13: newEvent[Release],
	14: newEvent[Residency],
	15: newEvent[Tally],
	16: newEvent[Map],
	17: newEvent[Unmap],
	18: newEvent[Move],
	19: newEvent[MapFailure],
	20: newEvent[Advise],
	21: newEvent[Populate],
	22: newEvent[Pin],
	23: newEvent[PinCheck],
	30: newEvent[Wait],
	31: newEvent[Remap],
	32: newEvent[Control],
	33: newEvent[Unpin],
	34: newEvent[Holding],
	53: newEvent[Warming],
	54: newEvent[Warm],
	42: newEvent[Operation],
	47: newEvent[Snapshot],
	36: newEvent[DeviceFault],
	37: newEvent[Invalidation],
	58: newEvent[AdviceTally],
	59: newEvent[Flood],
	38: newEvent[Refusal],
}

// A storedEvent is an event of this package. Each has a file of its own.
type storedEvent interface {
	Event
	// describe lists the fields that the event formats show, and returns the type's name there.
	describe(*fields.List) string
	// code encodes or decodes the fields after the header. New ones go at the end.
	code(*codec)
}

func newEvent[T any, P interface {
	*T
	storedEvent
}]() storedEvent {
	return P(new(T))
}

var eventTags = func() map[reflect.Type]uint64 {
	tags := map[reflect.Type]uint64{}
	for tag, create := range eventTypes {
		if create != nil {
			tags[reflect.TypeOf(create())] = uint64(tag)
		}
	}
	return tags
}()

// Describe adds an event's fields to the list, and returns the name of its type.
// It serves package output, through which other programs print events.
func Describe(event Event, list *fields.List) string {
	if e, ok := event.(storedEvent); ok {
		return e.describe(list)
	}
	return "unknown"
}
