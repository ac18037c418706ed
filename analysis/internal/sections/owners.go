package sections

import (
	"maps"
	"slices"
	"time"

	"qtrace/analysis/internal/ledger"
	"qtrace/internal/limits"
	"qtrace/internal/timeline"
	"qtrace/report"
	"qtrace/trace"
)

// owners sums up the objects of each address space by the call site that created them.
type owners struct {
	ledger  *ledger.Ledger
	live    int // entries of address spaces that have not ended
	ended   endedOwners
	samples ownerSamples
	held    uint64 // bytes, now
	pinned  timeline.Level

	// An address space that ends leaves these, until it is known whether its process goes on.
	left        []*owner
	leftObjects []*holding
}

type ownerKey struct {
	object    trace.Object
	site, via string
}

type owner struct {
	report.Owner
	left bool // with its address space
}

// spaceOwners is in the state of an address space.
type spaceOwners struct{ byKey map[ownerKey]*owner }

// holding is in the state of an object that the scope keeps, and of its buffer if that is on demand.
type holding struct {
	owner  *owner
	sample *report.OwnerSample
	bytes  uint64
}

func newOwners(l *ledger.Ledger) section {
	s := &owners{ledger: l}
	return section{fill: s.fill, on: ledger.Hooks{
		ObjectBegan: s.began, ObjectResized: s.resized, ObjectEnded: s.objectEnded, Called: s.called,
		SpaceEnding: s.spaceEnding, ProcessEnded: s.processEnded, Event: s.event,
	}}
}

// holdingFor returns where to count what a stack creates, or false if the scope leaves that out.
func (s *owners) holdingFor(p *ledger.Process, object trace.Object, device, site string, stack *trace.Stack) (holding, bool) {
	if !p.Shown || !p.Live() || !s.ledger.KeepsObject(object, device) {
		return holding{}, false
	}
	sample, via := s.samples.of(s.ledger, stack, object)
	o := s.ownerOf(p, ownerKey{object, site, via})
	if device != "" {
		o.Add(&report.Owner{Devices: []string{device}})
	}
	return holding{owner: o, sample: sample}, true
}

func (s *owners) ownerOf(p *ledger.Process, key ownerKey) *owner {
	space := ledger.Ensure[spaceOwners](&p.State)
	var folded uint64
	if space.byKey[key] == nil && s.live >= limits.Owners {
		key, folded = ownerKey{object: key.object}, 1
		s.ledger.Warn(limits.OwnersWarning)
	}
	if space.byKey[key] == nil {
		s.list(space, &owner{Owner: report.Owner{Object: key.object, CallSite: key.site, Via: key.via, Devices: []string{}}})
	}
	o := space.byKey[key]
	o.Folded = max(o.Folded, folded)
	return o
}

func (s *owners) list(space *spaceOwners, o *owner) {
	if space.byKey == nil {
		space.byKey = map[ownerKey]*owner{}
	}
	space.byKey[keyOf(&o.Owner)], o.left = o, false
	s.live++
}

func keyOf(o *report.Owner) ownerKey { return ownerKey{o.Object, o.CallSite, o.Via} }

func (s *owners) began(o *ledger.Object) {
	found, ok := s.holdingFor(o.Process, o.Type, o.Device, o.Site, o.Stack)
	if !ok {
		return
	}
	h := ledger.Ensure[holding](&o.State)
	*h = found
	if o.Found || !s.ledger.Scope.HasTime(o.Created) {
		h.owner.Found++
	} else {
		h.owner.Created++
	}
	h.owner.Held++
	h.sample.Held++
	s.setBytes(h, o.Bytes, o.Created)
	s.followBuffer(o, h)
}

// followBuffer lets the device's faults, which name a buffer, find their owner.
func (s *owners) followBuffer(o *ledger.Object, h *holding) {
	if o.Buffer != nil && o.Buffer.Backing == trace.BackingOnDemand {
		*ledger.Ensure[holding](&o.Buffer.State) = holding{owner: h.owner, sample: h.sample}
	}
}

func (s *owners) resized(o *ledger.Object, _ uint64, t time.Duration) {
	if h := ledger.Find[holding](&o.State); h != nil {
		s.setBytes(h, o.Bytes, t)
	}
}

func (s *owners) setBytes(h *holding, bytes uint64, t time.Duration) {
	change := bytes - h.bytes // wraps for a fall
	h.bytes = bytes
	h.owner.HeldBytes += change
	h.sample.HeldBytes += change
	if h.owner.PeakBytes = max(h.owner.PeakBytes, h.owner.HeldBytes); !s.ledger.Scope.HasTime(t) {
		h.owner.PeakBytes = h.owner.HeldBytes
	}
	if !h.owner.left {
		s.changePinned(change, t)
	}
}

func (s *owners) changePinned(change uint64, t time.Duration) {
	s.held += change
	s.pinned.Set(t-s.ledger.Scope.From, s.held)
}

func (s *owners) objectEnded(o *ledger.Object, how ledger.End, t time.Duration) {
	switch h := ledger.Find[holding](&o.State); {
	case h == nil:
	case how == ledger.EndedByExit:
		s.changePinned(-h.bytes, t)
		s.leftObjects = append(s.leftObjects, h)
	default:
		s.destroy(h, t)
	}
}

func (s *owners) destroy(h *holding, t time.Duration) {
	switch {
	case s.ledger.Scope.HasTime(t):
		h.owner.Destroyed++
	case h.owner.Found > 0:
		h.owner.Found--
	default:
		h.owner.Created-- // threads may report slightly out of order
	}
	h.owner.Held--
	h.sample.Held--
	s.setBytes(h, 0, t)
}

func (s *owners) called(c *ledger.Call) {
	var h *holding
	if c.Held != nil {
		if h = ledger.Find[holding](&c.Held.State); h != nil && c.Action == trace.ActionReregister {
			s.followBuffer(c.Held, h)
		}
	}
	if !s.ledger.Scope.HasTime(c.Time) {
		return
	}
	if c.Action.Creates() && c.Held == nil {
		if failed, ok := s.holdingFor(c.Process, c.Object, c.Device, c.Site, c.Stack); ok {
			if h = &failed; c.Errno != 0 || c.Killed {
				h.owner.Failed++
			}
		}
	}
	switch {
	case h == nil || c.Action == trace.ActionModify:
		return
	case c.Action.Destroys():
		h.owner.DestroyTime += c.Duration
		h.sample.DestroyTime += c.Duration
	default:
		h.owner.CreateTime += c.Duration
		h.owner.PinTime += c.PinTime
		h.sample.CreateTime += c.Duration
	}
	h.owner.Worst = max(h.owner.Worst, c.Duration)
}

func (s *owners) event(event trace.Event, b *ledger.Buffer) {
	switch e := event.(type) {
	case *trace.DeviceFault:
		if b == nil || e.Prefetch || !s.ledger.Scope.HasTime(e.Time) {
			return
		}
		if h := ledger.Find[holding](&b.State); h != nil {
			h.owner.DeviceFaults++
			h.owner.DeviceStall += e.Duration
			h.sample.DeviceFaults++
			h.sample.DeviceStall += e.Duration
		}
	case *trace.Exec:
		// The exec has destroyed the objects, and the next program goes on with the same entries.
		s.destroyLeft(e.Time)
		for _, o := range s.left {
			s.list(ledger.Ensure[spaceOwners](&s.ledger.Process(e.PID).State), o)
		}
		s.left = nil
	}
}

func (s *owners) destroyLeft(t time.Duration) {
	for _, h := range s.leftObjects {
		s.destroy(h, t)
	}
	s.leftObjects = nil
}

func (s *owners) spaceEnding(p *ledger.Process, _ time.Duration) {
	if space := ledger.Find[spaceOwners](&p.State); space != nil {
		s.left = slices.SortedFunc(maps.Values(space.byKey), func(x, y *owner) int { return x.Compare(y.Owner) })
		s.live -= len(s.left)
		for _, o := range s.left {
			o.left = true
		}
	}
}

func (s *owners) processEnded(p *ledger.Process) {
	if l := s.ledger; l.ForgetEnded || !l.Scope.HasTime(l.Now) {
		s.destroyLeft(l.Now)
	} else {
		for _, o := range s.left {
			o.PID = p.PID
			s.ended.add(l, o.Owner)
		}
	}
	s.left, s.leftObjects = nil, nil
}

func (s *owners) fill(r *report.Report) {
	l := s.ledger
	r.Owners = s.ended.all()
	// Of the processes in one address space the oldest comes first, and has its objects.
	seen := map[*spaceOwners]bool{nil: true}
	for _, p := range l.Processes() {
		if space := ledger.Find[spaceOwners](&p.State); !seen[space] {
			seen[space] = true
			for _, o := range space.byKey {
				r.Owners = append(r.Owners, o.Owner)
				r.Owners[len(r.Owners)-1].PID = p.PID
			}
		}
	}
	r.Owners = slices.DeleteFunc(r.Owners, func(o report.Owner) bool { return o.Found+o.Created+o.Failed == 0 && o.CreateTime == 0 })
	for i := range r.Owners {
		o := &r.Owners[i]
		o.Host, o.Rank, o.Devices = l.Session.Start.Host.Name, l.Session.Start.Rank, listOf(o.Devices)
	}
	slices.SortStableFunc(r.Owners, report.Owner.Compare)
	r.OwnerSamples = s.samples.all()
	if r.Pinned.Step, r.Pinned.Bytes = s.pinned.Until(l.Now - l.Scope.From); r.Pinned.Peak() == 0 {
		r.Pinned.Bytes = []uint64{}
	}
}
