package rules

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/limits"
	"qtrace/internal/spans"
	"qtrace/report"
	"qtrace/trace"
)

const (
	// renewalGrace is how long OnFinding waits to see whether stale pages are registered anew.
	renewalGrace = time.Second
	// maxDropped bounds the separate lost ranges of one pinned buffer.
	maxDropped = 1 << 12
	// maxDeregistered is how many stale buffers of an address space may still be renewed after their end.
	maxDeregistered = 1 << 10
	// maxCrowdedFaults is how many faults on crowded pages a stale buffer is followed through.
	maxCrowdedFaults = 32
)

var (
	droppedWarning = limits.Warning("stale-pin watches only the first %s dropped ranges of a buffer", maxDropped)
	crowdedWarning = limits.Warning("where over %s registrations overlap, stale-pin takes all the pages of a stale one for stale", maxOverlapping)

	// The libraries, and in a static program the functions, that put a hook on munmap and its kin: UCX, libfabric and Open MPI.
	cacheHook = regexp.MustCompile(`^(lib(ucm|fabric|open-pal)\.so|mca_memory_patcher|ucm_|ofi_intercept_|_?intercept_(munmap|mremap|madvise|brk|shm))`)
	// The registration caches that those hooks tell.
	cache = regexp.MustCompile(`^(lib(ucs|fabric|open-pal)\.so|mca_rcache_|ucs_rcache_|ofi_mr_cache_)`)
)

var everywhere = trace.Range{End: ^uint64(0)}

type stalePin struct {
	ledger *ledger.Ledger
	out    findings.Sink
	open   map[*damagedPin]bool // those whose verdict may still change
	// unreported has the stale buffers that OnFinding has not been given yet.
	unreported []*damagedPin
}

// staleSpace is in the state of an address space.
type staleSpace struct {
	damaged      ledger.Index // has the whole of each damagedPin, mapped or not
	exposed      ledger.Index // the same for those that a fault can still change
	lost         lostPages
	watchesAll   bool // each pinned buffer has a damagedPin, so that none need be looked for
	deregistered []*damagedPin
	hasCacheHook bool
}

// checkedPin is in the state of a buffer that gets a [trace.PinCheck] for each page that is replaced.
type checkedPin struct{}

// damagedPin is in the state of a pinned buffer that has lost pages.
type damagedPin struct {
	buffer        *ledger.Buffer
	piece         *ledger.Piece // nil once its verdict is final
	exposed       *ledger.Piece // may be nil
	crowdedFaults int
	losses        spans.Map[loss]
	renewal       *ledger.Buffer // the first registration to take some of its stale pages
	// unlisted is a stale page that there was no room for, and that so cannot be renewed.
	unlisted loss
	staleAt  time.Duration
	reported report.Severity // the last that OnFinding was given
}

// loss is what became of some pinned pages.
type loss struct {
	state pageState
	drop  *ledger.Drop // nil if no call on these addresses dropped them
	use   *pageUse
}

type pageState uint8

// In order of how much they say against the buffer.
const (
	pageDropped    pageState = iota
	pageMappedOver           // a file or shared memory is there, and has not been touched
	pageRenewed              // another page is there, and a later registration has it
	pageStale
)

// pageUse is the event that showed another page or mapping at the address.
type pageUse struct {
	trace.Header
	stack   *trace.Stack
	touched bool
}

func init() { register(report.RuleStalePin, newStalePin) }

func newStalePin(l *ledger.Ledger, out findings.Sink) hooks {
	s := &stalePin{ledger: l, out: out, open: map[*damagedPin]bool{}}
	return hooks{
		on: ledger.Hooks{
			Dropped: s.dropped, Touched: s.touched, Event: s.event, Deregistered: s.deregistered, Woken: s.reportDue,
			SpaceEnding: func(p *ledger.Process, _ time.Duration) {
				for _, pin := range s.damagedIn(p, everywhere) {
					s.finish(pin)
				}
			},
		},
		judge: func(draft findings.Sink) {
			for _, pin := range slices.SortedFunc(maps.Keys(s.open), byAge) {
				if f, ok := s.verdict(pin); ok {
					draft.Record(f)
				}
			}
		},
	}
}

func byAge(a, b *damagedPin) int { return cmp.Compare(a.buffer.Serial, b.buffer.Serial) }

func (s *stalePin) event(event trace.Event, b *ledger.Buffer) {
	switch e := event.(type) {
	case *trace.Buffer:
		if b != nil && e.Backing == trace.BackingPinned {
			if e.Checked {
				ledger.Ensure[checkedPin](&b.State)
			}
			s.registered(b, e.Header)
		}
	case *trace.Map:
		p, isFile := s.ledger.Process(e.PID), strings.HasPrefix(e.Name, "/")
		if isFile && strings.Contains(e.Name, ".so") && cacheHook.MatchString(path.Base(e.Name)) {
			ledger.Ensure[staleSpace](&p.State).hasCacheHook = true
		}
		// Fresh private memory holds nothing to send until it is touched.
		if isFile || e.Shared {
			s.mappedOver(p, e.Range, e.Header)
		}
	case *trace.Move:
		s.mappedOver(s.ledger.Process(e.PID), e.To, e.Header)
	case *trace.PinCheck:
		if p := s.ledger.Process(e.PID); p != nil && (e.ID == 0 || b != nil) {
			s.checked(p, e, b)
		}
	}
}

// damagedIn returns the buffers in r whose verdict is open, oldest first.
func (s *stalePin) damagedIn(p *ledger.Process, r trace.Range) []*damagedPin {
	if space := ledger.Find[staleSpace](&p.State); space != nil {
		return s.pinsIn(&space.damaged, r)
	}
	return nil
}

// exposedIn returns those that a fault can still change.
func (s *stalePin) exposedIn(p *ledger.Process, r trace.Range) []*damagedPin {
	if space := ledger.Find[staleSpace](&p.State); space != nil {
		return s.pinsIn(&space.exposed, r)
	}
	return nil
}

// droppedIn returns the same, or none if no pages were dropped in r.
func (s *stalePin) droppedIn(p *ledger.Process, r trace.Range) []*damagedPin {
	if space := ledger.Find[staleSpace](&p.State); space != nil && space.lost.Overlaps(r) {
		return s.pinsIn(&space.exposed, r)
	}
	return nil
}

func (s *stalePin) pinsIn(index *ledger.Index, r trace.Range) (pins []*damagedPin) {
	for n := range index.Within(r) {
		pins = append(pins, ledger.Find[damagedPin](&n.Buffer.State))
	}
	s.ledger.Visits += uint64(len(pins))
	slices.SortFunc(pins, byAge)
	return pins
}

// watchIn opens a verdict on each buffer that is pinned in r and has had none.
func (s *stalePin) watchIn(p *ledger.Process, r trace.Range) {
	if space := ledger.Find[staleSpace](&p.State); space != nil && space.watchesAll {
		return
	}
	count := 0
	for n := range p.Buffers.Within(r) {
		s.watch(n.Buffer)
		count++
	}
	s.ledger.Visits += uint64(count)
	if count > maxOverlapping && r.Bytes() <= s.ledger.PageSize {
		ledger.Ensure[staleSpace](&p.State).watchesAll = true
		for n := range p.Buffers.Within(everywhere) {
			s.watch(n.Buffer)
		}
	}
}

func (s *stalePin) watch(b *ledger.Buffer) {
	if b.PinnedNow() && ledger.Find[damagedPin](&b.State) == nil {
		pin := ledger.Ensure[damagedPin](&b.State)
		space, pages := ledger.Ensure[staleSpace](&b.Process.State), s.ledger.Pages(b.Range)
		pin.buffer, pin.piece, pin.exposed = b, space.damaged.Insert(b, pages), space.exposed.Insert(b, pages)
		s.open[pin] = true
	}
}

// change applies a function to each part of r, also where the buffer has lost nothing.
func (s *stalePin) change(pin *damagedPin, r trace.Range, apply func(old loss, lost bool) (loss, bool)) {
	r = r.Intersect(pin.piece.Range)
	set := func(part trace.Range, old loss, lost bool) {
		now, keep := apply(old, lost)
		switch before, _ := pin.losses.At(part.Start - 1); {
		case part.Empty() || now == old && keep == lost:
		case !keep:
			pin.losses.Delete(part)
		case !before.Empty() && before.Value.state == now.state && before.Value.drop == now.drop: // as after each fault of a memset
			pin.losses.Set(trace.Range{Start: before.Start, End: part.End}, before.Value)
		case pin.losses.Len() < maxDropped:
			pin.losses.Set(part, now)
		case now.state == pageStale:
			pin.unlisted = now
		default:
			s.ledger.Warn(droppedWarning)
		}
	}
	for _, span := range slices.Collect(pin.losses.Within(r)) {
		set(trace.Range{Start: r.Start, End: span.Start}, loss{}, false)
		set(span.Intersect(r), span.Value, true)
		r.Start = span.End
	}
	set(r, loss{}, false)
}

func (s *stalePin) dropped(p *ledger.Process, pages trace.Range, d *ledger.Drop) {
	s.watchIn(p, pages)
	pins := slices.DeleteFunc(s.damagedIn(p, pages), func(pin *damagedPin) bool { return !pin.buffer.PinnedNow() })
	if len(pins) > 0 {
		ledger.Find[staleSpace](&p.State).lost.add(pages)
	}
	for _, pin := range pins {
		// A cache gives up the whole registration, and deregisters it when it sees fit.
		if b := pin.buffer; !b.ID.Kind.IsQueue() && passesThrough(d.Stack, cacheHook) && (b.Stack == nil || passesThrough(b.Stack, cache)) {
			s.finish(pin)
			continue
		}
		s.change(pin, pages, func(old loss, lost bool) (loss, bool) {
			if lost {
				return old, true
			}
			return loss{state: pageDropped, drop: d}, true
		})
	}
}

func passesThrough(stack *trace.Stack, code *regexp.Regexp) bool {
	return stack != nil && slices.ContainsFunc(stack.Frames, func(f trace.Frame) bool {
		return code.MatchString(path.Base(f.File)) || code.MatchString(f.Function)
	})
}

func (s *stalePin) mappedOver(p *ledger.Process, r trace.Range, head trace.Header) {
	for _, pin := range s.droppedIn(p, r) {
		s.change(pin, r, func(old loss, lost bool) (loss, bool) {
			if lost && old.state == pageDropped && pin.buffer.PinnedNow() {
				return loss{pageMappedOver, old.drop, &pageUse{Header: head}}, true
			}
			return old, lost
		})
	}
}

// touched is for the buffers whose frames are not known. A touch of a dropped page is taken to bring a new one.
func (s *stalePin) touched(p *ledger.Process, r trace.Range, head trace.Header, stack *trace.Stack) {
	if len(s.open) == 0 {
		return
	}
	pins := s.droppedIn(p, r)
	for _, pin := range pins {
		if ledger.Find[checkedPin](&pin.buffer.State) == nil {
			use := &pageUse{head, stack, true}
			s.replace(pin, s.ledger.Pages(r), use, false)
			s.limitFaults(pin, len(pins), use)
		}
	}
}

// limitFaults stops following a stale buffer page by page, if each fault there visits a crowd. A
// registration must then renew all of its pages, so the verdict can only be harsher for it.
func (s *stalePin) limitFaults(pin *damagedPin, crowd int, use *pageUse) {
	if crowd <= maxOverlapping || pin.exposed == nil {
		return
	}
	if pin.crowdedFaults++; pin.crowdedFaults%maxCrowdedFaults != 0 {
		return
	}
	if worst, _ := pin.worst(); worst.state == pageStale {
		s.replace(pin, pin.piece.Range, use, true)
		pin.shelter()
		s.ledger.Warn(crowdedWarning)
	}
}

// shelter says that no fault can change the buffer's verdict any more.
func (pin *damagedPin) shelter() {
	if pin.exposed != nil {
		ledger.Find[staleSpace](&pin.buffer.Process.State).exposed.Remove(pin.exposed)
		pin.exposed = nil
	}
}

// checked takes a check of b or, if that is nil, of every buffer in its range.
func (s *stalePin) checked(p *ledger.Process, e *trace.PinCheck, b *ledger.Buffer) {
	pages, use := s.ledger.Pages(e.Range), &pageUse{e.Header, e.Stack, e.Stack != nil}
	switch {
	case !e.Replaced:
		for _, pin := range s.droppedIn(p, pages) {
			s.change(pin, pages, func(old loss, lost bool) (loss, bool) { return old, lost && old.state >= pageRenewed })
		}
	case b == nil:
		s.watchIn(p, pages)
		pins := s.exposedIn(p, pages)
		for _, pin := range pins {
			s.replace(pin, pages, use, true)
			s.limitFaults(pin, len(pins), use)
		}
	default:
		s.watch(b)
		if pin := ledger.Find[damagedPin](&b.State); pin != nil && pin.piece != nil && b.PinnedNow() {
			s.replace(pin, pages, use, true)
			s.findRenewals(pin, pages, e.Header)
		}
	}
}

// replace notes that other pages are in r: in all of it if that is proven, and otherwise in the parts that were dropped.
func (s *stalePin) replace(pin *damagedPin, r trace.Range, use *pageUse, proven bool) {
	found := false
	s.change(pin, r, func(old loss, lost bool) (loss, bool) {
		if lost && old.state >= pageRenewed || !lost && !proven {
			return old, lost
		}
		return loss{pageStale, old.drop, use}, true
	})
	for span := range pin.losses.Within(r) {
		found = found || span.Value.state == pageStale
	}
	switch {
	case !found && pin.unlisted.use == nil:
	case pin.buffer.ID.Kind.IsQueue():
		s.finish(pin)
	case pin.staleAt == 0:
		pin.buffer.InFinding, pin.staleAt = true, max(use.Time, 1)
		if s.out.Notifies() {
			s.unreported = append(s.unreported, pin)
			s.ledger.WakeAt(pin.staleAt + renewalGrace)
		}
	}
}

// findRenewals looks for later registrations that have the pages which replaced the buffer's own.
func (s *stalePin) findRenewals(pin *damagedPin, pages trace.Range, head trace.Header) {
	for _, n := range slices.Collect(pin.buffer.Process.Buffers.Within(pages)) {
		other := ledger.Find[damagedPin](&n.Buffer.State)
		part := s.ledger.Pages(n.Range).Intersect(pages)
		if pin.piece != nil && n.Buffer.PinnedNow() && n.Buffer.Serial > pin.buffer.Serial && (other == nil || other.piece != nil && !other.losses.Overlaps(part)) {
			s.renew(pin, part, n.Buffer, head)
		}
	}
}

// registered takes a new pinned buffer, which is what a cache makes once it has
// noticed that the old pages are gone. It speaks only for its own pages.
func (s *stalePin) registered(b *ledger.Buffer, head trace.Header) {
	pages := s.ledger.Pages(b.Range)
	for _, pin := range s.damagedIn(b.Process, pages) {
		if pin.buffer != b {
			s.renew(pin, pages, b, head)
		}
	}
	if space := ledger.Find[staleSpace](&b.Process.State); space != nil && space.watchesAll {
		s.watch(b)
	}
}

func (s *stalePin) renew(pin *damagedPin, pages trace.Range, by *ledger.Buffer, head trace.Header) {
	if !pin.losses.Overlaps(pages) {
		return
	}
	s.change(pin, pages, func(old loss, lost bool) (loss, bool) {
		if lost && old.state != pageRenewed {
			return loss{pageRenewed, old.drop, &pageUse{Header: head}}, true
		}
		return old, lost
	})
	pin.renewal, pin.buffer.InFinding = cmp.Or(pin.renewal, by), true
	switch worst, renewed := pin.worst(); {
	case pin.buffer.ID.Kind.IsQueue() || worst.state == pageRenewed && (!pin.buffer.PinnedNow() || renewed == pin.piece.Bytes()):
		s.finish(pin)
	case worst.state == pageRenewed:
		s.report(pin)
	}
}

func (s *stalePin) deregistered(b *ledger.Buffer) {
	pin := ledger.Find[damagedPin](&b.State)
	if pin == nil || pin.piece == nil {
		return
	}
	if worst, _ := pin.worst(); worst.state != pageStale {
		s.finish(pin)
		return
	}
	// Only the stale pages can still be renewed.
	pin.shelter()
	s.change(pin, pin.piece.Range, func(old loss, lost bool) (loss, bool) { return old, lost && old.state >= pageRenewed })
	space := ledger.Find[staleSpace](&b.Process.State)
	if space.deregistered = append(space.deregistered, pin); len(space.deregistered) > maxDeregistered {
		s.finish(space.deregistered[0])
		space.deregistered = slices.Delete(space.deregistered, 0, 1)
	}
}

// finish makes a buffer's verdict final.
func (s *stalePin) finish(pin *damagedPin) {
	if pin.piece == nil {
		return
	}
	if f, ok := s.verdict(pin); ok {
		s.out.Record(f)
		s.report(pin)
	}
	pin.shelter()
	space := ledger.Find[staleSpace](&pin.buffer.Process.State)
	if space.damaged.Remove(pin.piece); space.damaged.First(everywhere) == nil {
		space.lost = lostPages{}
	}
	pin.piece, pin.losses, pin.unlisted, pin.renewal = nil, spans.Map[loss]{}, loss{}, nil
	delete(s.open, pin)
}

// report gives OnFinding the buffer's verdict, if it is news.
func (s *stalePin) report(pin *damagedPin) {
	f, ok := s.verdict(pin)
	if ok && f.Severity != pin.reported && s.ledger.Counts(f.Process, f.Head.Time) && s.ledger.Scope.HasBuffer(f.Buffer) {
		pin.reported = f.Severity
		s.out.Notify(f.Severity)
	}
}

func (s *stalePin) reportDue() {
	s.unreported = slices.DeleteFunc(s.unreported, func(pin *damagedPin) bool {
		if s.ledger.Now < pin.staleAt+renewalGrace {
			s.ledger.WakeAt(pin.staleAt + renewalGrace)
			return false
		}
		s.report(pin)
		pin.staleAt = 0
		return true
	})
}
