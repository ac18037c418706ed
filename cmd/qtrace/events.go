package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"

	"qtrace/internal/spelling"
	"qtrace/output"
)

func declareEventFilter(flags *pflag.FlagSet, filter *output.EventFilter) {
	flags.Var(namesValue[output.EventType](&filter.Types), "event-type", "print only events of these `TYPES`, such as fault,fork,register")
	flags.Var(&parsedValue{parse: func(text string) (err error) {
		if filter.Least, err = time.ParseDuration(spelling.Duration(text)); err != nil || filter.Least < 0 {
			return fmt.Errorf("%q is not a duration, such as 500us or 2ms", text)
		}
		return nil
	}}, "min-duration", "print only events that took `TIME` or more, such as 1ms")
}

// printsEvents reports whether there is a line for each event. A filter asks
// for those, unless it has --format jsonl to narrow.
func (f *reportFlags) printsEvents() bool {
	return f.events || !f.filter.IsZero() && f.format != output.JSONL
}

// newEventWriter leaves a Perfetto trace whole, since its tracks and counters are made from all events.
func newEventWriter(out io.Writer, format output.Format, filter output.EventFilter) *output.EventWriter {
	w := output.NewEventWriter(out, format)
	if format != output.Perfetto {
		w.Filter(filter)
	}
	return w
}
