package snapshot

import (
	"bytes"
	"errors"
	"iter"
	"time"

	"qtrace/internal/enum"
	"qtrace/trace"
)

// Outcome is what became of a trigger.
type Outcome uint8

// The outcomes.
const (
	Written Outcome = iota
	Failed
	Skipped // for the limit on the rate
)

var outcomeNames = enum.New[Outcome]("outcome", "written", "failed", "skipped")

func (o Outcome) String() string { return outcomeNames.Name(o) }

// Result tells of a snapshot.
type Result struct {
	Outcome Outcome
	Cause   string // the name of a rule, "delay" or "signal"
	At      time.Time
	// These are set for one that was written.
	Path     string
	From, To time.Time
	Bytes    uint64

	Err error // why it failed
}

const (
	// maxBacklog is the chunks that may wait while the state is compacted. Then the stream waits.
	maxBacklog = 32
	// patience is how long the end of a trace waits for the disk.
	patience = 20 * time.Second
)

var errBusy = errors.New("the disk has not yet taken the one before")

// archive does the slow work, so that events do not wait for it. One goroutine
// has the state. Another writes, and a disk that hangs holds up only that one.
type archive struct {
	options *Options
	work    chan func()
	state   *state
	jobs    chan *job
	written chan struct{} // closed after the last job
	giveUp  chan struct{}
}

// A job is a snapshot to write.
type job struct {
	start  *trace.Start
	head   *trace.Snapshot
	state  []trace.Event
	window iter.Seq[trace.Event]
	stop   *trace.Stop
	haste  haste
}

func newArchive(options *Options) *archive {
	a := &archive{
		options: options, state: newState(options.stateBytes),
		work: make(chan func(), maxBacklog), jobs: make(chan *job, 1), written: make(chan struct{}), giveUp: make(chan struct{}),
	}
	go func() {
		defer close(a.jobs)
		for do := range a.work {
			do()
		}
	}()
	go func() {
		defer close(a.written)
		for j := range a.jobs {
			options.Done(j.write(options.Folder))
		}
	}()
	return a
}

func (a *archive) absorb(slots []slot) { a.work <- func() { a.state.absorb(slots) } }

func (a *archive) take(j *job) {
	a.work <- func() {
		j.state = a.state.events()
		select {
		case a.jobs <- j:
			return
		default:
		}
		if j.haste == traceEnded {
			select {
			case a.jobs <- j:
				return
			case <-a.giveUp:
			}
		}
		a.options.Done(j.failed(errBusy))
	}
}

func (a *archive) close() {
	close(a.work)
	select {
	case <-a.written:
	case <-time.After(patience):
		close(a.giveUp)
		a.options.Done(Result{Outcome: Failed, Cause: "the end of the trace", At: time.Now(), Err: errors.New("the disk does not answer")})
	}
}

func (j *job) failed(err error) Result {
	return Result{Outcome: Failed, Cause: j.head.Cause, At: j.start.Wall.Add(j.head.At), Err: err}
}

func (j *job) write(folder Folder) Result {
	data, err := j.encode()
	if err != nil {
		return j.failed(err)
	}
	wall := j.start.Wall
	path, err := folder.save(data, wall.Add(j.head.At), j.start.Host.Name, j.head.Cause)
	if err != nil {
		return j.failed(err)
	}
	to := j.head.To
	if to == 0 {
		to = j.stop.Time
	}
	return Result{Cause: j.head.Cause, At: wall.Add(j.head.At), Path: path, From: wall.Add(j.head.From), To: wall.Add(to), Bytes: uint64(len(data))}
}

// encode makes the whole file first, since its size decides how many old ones must go.
func (j *job) encode() ([]byte, error) {
	var file bytes.Buffer
	w := trace.NewWriter(&file)
	w.Write(j.start)
	w.Write(j.head)
	write := func(event trace.Event) {
		if event != trace.Event(j.start) {
			w.Write(event)
		}
	}
	for _, event := range j.state {
		write(event)
	}
	for event := range j.window {
		write(event)
	}
	if j.haste == memoryShort {
		w.Write(&trace.Notice{Header: j.stop.Header, Incomplete: true,
			Text: "events came too fast for the flight recorder's memory, so the snapshot ends early, and its last losses are not counted"})
	}
	w.Write(j.stop)
	err := w.Close()
	return file.Bytes(), err
}
