// Package snapshot is the flight recorder. It keeps the latest events of a stream and the state
// before them, in bounded memory, and on a trigger writes both as an ordinary recording.
package snapshot

import (
	"cmp"
	"time"

	"qtrace/analysis"
	"qtrace/report"
	"qtrace/trace"
)

// The time that a snapshot covers around its trigger.
const (
	Before = 30 * time.Second
	After  = time.Second
)

const (
	// margin is how much longer events stay in the window, so that what began just before a snapshot's time is whole in it.
	margin = 2 * time.Second

	maxWindowBytes = 64 << 20
	maxStateBytes  = 128 << 20
)

// Options say when to take snapshots, and what becomes of them.
type Options struct {
	Trigger Trigger
	// Scope narrows the triggers, and never a snapshot.
	Scope analysis.Options
	// Interval is the least time from one snapshot to the next. A signal is exempt.
	Interval time.Duration
	Folder   Folder
	// Done is called for each snapshot, and for the first trigger in each interval that gets none. It may be called from any goroutine.
	Done func(Result)

	// For tests; 0 is the usual limit.
	windowBytes, stateBytes int
}

// Recorder takes the events of one stream. It is not safe for concurrent use.
type Recorder struct {
	options  Options
	analyzer *analysis.Analyzer // says which buffer a fault is on, and which rules fire
	window   *window
	archive  *archive
	findings findingWatch
	start    *trace.Start
	latest   time.Duration
	stuck    map[int]bool // the threads whose lasting fault has been a trigger

	// A snapshot is planned until its time is up, and then closing until the events up to there have all come.
	planned, closing *plan
	nextAllowed      time.Duration // for the end of a snapshot
	skipped          bool          // a trigger, since the last snapshot
}

// A plan is a snapshot that has been triggered.
type plan struct {
	cause    string
	began    time.Duration // when its cause did
	at       time.Duration
	from, to time.Duration
	// early is when the rate allows it to be taken, if memory runs short before its time is up.
	early time.Duration
	haste haste
}

// haste says why a snapshot is taken before its time.
type haste uint8

const (
	inTime haste = iota
	memoryShort
	traceEnded
)

// New returns a Recorder, which must be closed.
func New(options Options) *Recorder {
	r := &Recorder{options: options, window: newWindow(), stuck: map[int]bool{}}
	r.options.windowBytes, r.options.stateBytes = cmp.Or(options.windowBytes, maxWindowBytes), cmp.Or(options.stateBytes, maxStateBytes)
	r.archive = newArchive(&r.options)
	scope := options.Scope
	scope.ForgetEnded, scope.Observer, scope.OnFinding = true, r.observe, nil
	if options.Trigger.watchesFindings() {
		scope.OnFinding = r.onFinding
	}
	r.analyzer = analysis.New(scope)
	return r
}

// Add takes the next event. The [trace.Stop] ends the snapshots that are still open.
func (r *Recorder) Add(event trace.Event) {
	r.latest = max(r.latest, event.Head().Time)
	switch e := event.(type) {
	case *trace.Start:
		r.start = e
	case *trace.Stop:
		r.stop(e)
		return
	}
	r.analyzer.Add(event)
	r.trim()
}

func (r *Recorder) observe(event trace.Event, about analysis.Attribution) {
	if event == r.findings.clock {
		return
	}
	r.window.add(event, about.Buffer)
	began, lasted := delayOf(event)
	if least := r.options.Trigger.Delay; least == 0 || lasted < least || about.Omitted {
		return
	}
	// A fault that lasts is told of again and again.
	if wait, ok := event.(*trace.Wait); ok {
		told := r.stuck[wait.TID]
		if r.stuck[wait.TID] = true; wait.Over || wait.Final {
			delete(r.stuck, wait.TID)
		}
		if told {
			return
		}
	}
	r.fire(causeDelay, began, max(r.latest, began+lasted))
}

func (r *Recorder) onFinding(rule string, severity report.Severity, _ uint64) {
	if r.options.Trigger.covers(rule, severity) {
		r.findings.told(rule)
		r.fire(rule, r.latest, r.latest)
	}
}

// fire plans a snapshot, unless one will cover this moment anyway. If the
// rate allows none yet, it is put off for as long as the window keeps the trigger.
func (r *Recorder) fire(cause string, began, at time.Duration) {
	if r.planned != nil || r.closing != nil && at <= r.closing.to {
		return
	}
	to := max(at+After, r.nextAllowed)
	if to-at > Before {
		r.skip(cause, at)
		return
	}
	r.planned = &plan{cause: cause, began: began, at: at, from: min(to-After-Before, began), to: to, early: r.nextAllowed - After}
}

func (r *Recorder) skip(cause string, at time.Duration) {
	if !r.skipped {
		r.skipped = true
		r.options.Done(Result{Outcome: Skipped, Cause: cause, At: r.start.Wall.Add(at)})
	}
}

// Signal asks for a snapshot of the time around now, whatever the rate.
func (r *Recorder) Signal(now time.Duration) {
	if p := r.planned; p != nil { // it may have been put off
		p.from, p.to, p.early = min(p.from, now-Before), min(max(p.to, now), now+After), 0
		return
	}
	r.planned = &plan{cause: causeSignal, began: now, at: now, from: now - Before, to: now + After}
}

// Tick moves the snapshots on. The stream's producer calls it between events, once it has passed on all that it had.
func (r *Recorder) Tick(now time.Duration) {
	if r.options.Trigger.watchesFindings() {
		r.judge(now)
	}
	if r.closing != nil {
		r.take(r.closing, &trace.Stop{Header: trace.Header{Time: now}, Status: -1})
		r.closing = nil
	}
	if p := r.planned; p != nil && now > p.to {
		r.closing, r.planned, r.nextAllowed = p, nil, p.to+r.options.Interval
	}
}

// IsClosing reports whether the next Tick will take a snapshot. The producer should then report all that it has lost.
func (r *Recorder) IsClosing() bool { return r.closing != nil }

// trim moves old events from the window to the state, and newer ones if the window is too large.
func (r *Recorder) trim() {
	for c := r.window.oldest(); c != nil; c = r.window.oldest() {
		horizon := r.latest - Before
		for _, p := range [...]*plan{r.closing, r.planned} {
			if p != nil {
				horizon = min(horizon, p.from)
			}
		}
		if c.latest >= horizon-margin {
			if r.window.bytes <= r.options.windowBytes {
				return
			}
			r.rescue(c.latest)
		}
		r.archive.absorb(r.window.evict())
	}
}

// rescue takes a snapshot before its time if its cause is about to leave the window.
func (r *Recorder) rescue(leaving time.Duration) {
	stop := &trace.Stop{Header: trace.Header{Time: r.latest + 1}, Status: -1}
	if p := r.closing; p != nil && leaving >= p.began {
		p.haste, p.to, r.closing = memoryShort, min(p.to, r.latest), nil
		r.take(p, stop)
	}
	if p := r.planned; p != nil && leaving >= p.began {
		if r.planned = nil; r.latest < p.early {
			r.skip(p.cause, p.at)
			return
		}
		r.nextAllowed = p.to + r.options.Interval
		p.haste, p.to = memoryShort, min(p.to, r.latest)
		r.take(p, stop)
	}
}

func (r *Recorder) stop(stop *trace.Stop) {
	if r.options.Trigger.watchesFindings() {
		r.findings.next = 0
		r.judge(stop.Time)
	}
	for _, p := range [...]*plan{r.closing, r.planned} {
		if p != nil {
			p.haste = traceEnded
			if p.to >= stop.Time {
				p.from, p.to = min(p.from, stop.Time-Before), 0
			}
			r.take(p, stop)
		}
	}
	r.closing, r.planned = nil, nil
}

func (r *Recorder) take(p *plan, stop *trace.Stop) {
	r.skipped = false
	head := &trace.Snapshot{Cause: p.cause, At: p.at, From: max(p.from, r.window.cut+1), To: p.to}
	r.archive.take(&job{start: r.start, head: head, window: r.window.events(), stop: stop, haste: p.haste})
}

// Close waits for the snapshots that are being written.
func (r *Recorder) Close() { r.archive.close() }
