package analysis

import (
	"time"

	"qtrace/trace"
)

// A made object is what a stream needs to destroy it again.
type madeObject struct {
	*trace.Control
	buffer *trace.Buffer
}

// registerIn writes the events of an ibv_reg_mr on hns_0 that takes 10 µs.
func (s *stream) registerIn(site string, r trace.Range) madeObject {
	s.start.ControlCalls = true
	b := s.name(trace.KindMR, r)
	b.Stack = siteStack(site)
	return madeObject{add(s, &trace.Control{
		Range: r, Action: trace.ActionRegister, Object: trace.ObjectMR, ID: trace.ObjectID(b.ID), Device: b.Device, Buffer: b.ID,
		Duration: 10 * time.Microsecond, PinTime: 4 * time.Microsecond, HeldBytes: r.Pages(page).Bytes(), Stack: b.Stack,
	}), b}
}

// createIn makes a queue whose rings are the kernel's, unless it pins some bytes.
func (s *stream) createIn(site string, object trace.Object, bytes uint64) madeObject {
	s.start.ControlCalls = true
	s.lastID++
	return madeObject{Control: add(s, &trace.Control{
		Action: trace.ActionCreate, Object: object, ID: trace.ObjectID(s.lastID), Device: "hns_0", Duration: 20 * time.Microsecond, HeldBytes: bytes, Stack: siteStack(site),
	})}
}

// foundMR is a registration from before the trace.
func (s *stream) foundMR(r trace.Range) madeObject {
	b := s.name(trace.KindMR, r)
	b.Found, b.Stack = true, nil
	add(s, &trace.Holding{Range: r, Object: trace.ObjectMR, ID: trace.ObjectID(b.ID), Device: b.Device, Buffer: b.ID, HeldBytes: r.Bytes(), Found: true})
	return madeObject{&trace.Control{Range: r, Object: trace.ObjectMR, ID: trace.ObjectID(b.ID), Device: b.Device, HeldBytes: r.Bytes()}, b}
}

// unmake destroys an object in 2 µs.
func (s *stream) unmake(o madeObject) {
	action := trace.ActionDestroy
	if o.buffer != nil {
		action = trace.ActionDeregister
		s.release(o.buffer)
	}
	add(s, &trace.Control{
		Range: o.Range, Action: action, Object: o.Object, ID: o.ID, Device: o.Device, Duration: 2 * time.Microsecond, HeldBytes: o.HeldBytes, Stack: siteStack("clean_up"),
	})
}

// closeOn ends an object with its device file.
func (s *stream) closeOn(o madeObject) {
	if o.buffer != nil {
		s.release(o.buffer)
	}
	add(s, &trace.Holding{Object: o.Object, ID: o.ID, Gone: true})
}

// siteStacks shares equal stacks, as a tracer does.
var siteStacks = map[string]*trace.Stack{}

func siteStack(site string) *trace.Stack {
	if siteStacks[site] == nil {
		siteStacks[site] = in(site)
	}
	return siteStacks[site]
}
