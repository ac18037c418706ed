package rules

import (
	"fmt"
	"slices"
	"time"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/internal/spans"
	"qtrace/report"
	"qtrace/trace"
)

const (
	churnCount = 100
	// maxReleasedStarts bounds the ranges that are followed on one device of an address space.
	maxReleasedStarts = 1 << 12
)

var fixChurn = findings.NewRemedy("keep-registration", "register the memory once and keep the registration for as long as the memory is in use; "+
	"one registration of a whole pool serves every buffer in it")

type registerChurn struct {
	ledger *ledger.Ledger
	out    findings.Sink
}

// churnSpace is in the state of an address space. For each device it has the
// first page of each range that was released, until that page is dropped.
type churnSpace struct{ devices map[string]*spans.Map[*churn] }

// A churn is the registrations that began in one page, each after the last was released.
type churn struct {
	count             uint64
	live              *ledger.Object // the latest, until it is released
	smallest, largest uint64
	// These have the time of its calls: until the rule fires, and from then on.
	spent   time.Duration
	finding *findings.Entry
}

func init() { register(report.RuleRegisterChurn, newRegisterChurn) }

func newRegisterChurn(l *ledger.Ledger, out findings.Sink) hooks {
	r := &registerChurn{l, out}
	return hooks{on: ledger.Hooks{
		Called:  r.called,
		Dropped: func(p *ledger.Process, pages trace.Range, _ *ledger.Drop) { r.forget(p, pages) },
		Event: func(event trace.Event, _ *ledger.Buffer) {
			// mthca and irdma register the rings of a queue themselves, which no program can keep.
			if e, ok := event.(*trace.Buffer); ok && e.Replaces != 0 {
				r.forget(l.Process(e.PID), l.Pages(e.Range))
			}
		},
	}}
}

func (r *registerChurn) forget(p *ledger.Process, pages trace.Range) {
	if space := ledger.Find[churnSpace](&p.State); space != nil {
		for _, starts := range space.devices {
			starts.Delete(pages)
		}
	}
}

func (r *registerChurn) called(c *ledger.Call) {
	l, o := r.ledger, c.Held
	if o == nil || o.Type != trace.ObjectMR || !c.Succeeded() || l.Pages(o.Range).Empty() || !l.Counts(c.Process, c.Time) || !l.KeepsObject(o.Type, o.Device) {
		return
	}
	if c.DMABuf || o.Buffer != nil && !o.Buffer.IsOwnMemory() { // the range is no address
		return
	}
	space := ledger.Ensure[churnSpace](&c.Process.State)
	starts := space.devices[o.Device]
	if starts == nil {
		if space.devices == nil {
			space.devices = map[string]*spans.Map[*churn]{}
		}
		starts = new(spans.Map[*churn])
		space.devices[o.Device] = starts
	}
	known, ok := starts.At(o.Start)
	switch ch := known.Value; {
	case c.Action == trace.ActionRegister && ok:
		r.registered(c, ch)
	case c.Action == trace.ActionDeregister && ok:
		if ch.live == o {
			ch.live = nil
			ch.charge(c.Duration)
		}
	case c.Action == trace.ActionDeregister:
		thin(starts)
		bytes := o.Range.Bytes()
		starts.Set(l.Pages(trace.Range{Start: o.Start, End: o.Start + 1}), &churn{count: 1, smallest: bytes, largest: bytes, spent: c.Duration})
	}
}

func (ch *churn) charge(d time.Duration) {
	if ch.finding != nil {
		ch.finding.Lost += d
	} else {
		ch.spent += d
	}
}

func (r *registerChurn) registered(c *ledger.Call, ch *churn) {
	follows := ch.live == nil
	if ch.live = c.Held; !follows {
		return
	}
	bytes := c.Bytes()
	ch.count, ch.smallest, ch.largest = ch.count+1, min(ch.smallest, bytes), max(ch.largest, bytes)
	if ch.count < churnCount {
		ch.spent += c.Duration
		return
	}
	var entry *findings.Entry
	entry = r.out.Fire(findings.Firing{
		Process: c.Process, Head: c.Header, Buffer: c.Held.Buffer, Stack: c.Stack, Remedy: fixChurn, Weight: ch.largest, Lost: ch.spent + c.Duration,
		Message: func() string {
			size := layout.Bytes(ch.largest)
			if least := layout.Bytes(ch.smallest); least != size {
				size = least + " to " + size
			}
			return fmt.Sprintf("the same %s at %s was registered%s and released again and again%s",
				size, report.Address(c.Start), onDevice(c.Device), whereVia(c.Process, c.Stack, c.TID))
		},
		Repeats: func(count uint64) string {
			return layout.Count(count) + " times, which took " + layout.Duration(entry.Lost)
		},
	})
	if entry != nil && ch.count == churnCount { // the earlier ones count too
		entry.Count += churnCount - 1
		for range churnCount - 1 {
			r.out.Notify(0)
		}
	}
	ch.spent, ch.finding = 0, entry
}

// thin makes room in a full map. It forgets every other range of those that
// were registered least, so that some of any set that is used in turn stay and are found.
func thin(starts *spans.Map[*churn]) {
	if starts.Len() < maxReleasedStarts {
		return
	}
	all := slices.Collect(starts.All())
	slices.SortStableFunc(all, func(x, y spans.Span[*churn]) int { return int(x.Value.count) - int(y.Value.count) })
	for i := 0; i < len(all)/2; i += 2 {
		starts.Delete(all[i].Range)
	}
}
