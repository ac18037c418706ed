package probes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"time"

	"qtrace/probes/internal/decode"
	"qtrace/probes/internal/image"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/live"
	"qtrace/probes/internal/proc"
	"qtrace/probes/internal/warm"
	"qtrace/trace"
)

// Session is a trace in progress. It is not safe for concurrent use.
type Session struct {
	options Options
	kernel  *kernel.Kernel
	machine live.Machine
	decoder *decode.Decoder
	emit    func(trace.Event)
	backlog []trace.Event // of the time before Stream

	command       *command     // of Run
	roots         map[int]bool // the live processes among a Target's PIDs
	targetEndedAt time.Time
	selection     *selection
	warmer        *warm.Warmer // nil unless it was asked for
	rdma          rdmaState
	coverage
	lossCounts
	clearedAt time.Time // the filter
}

// newMachine is a variable so that tests can capture a run, or change a program before it is loaded.
var newMachine = live.New

// newSession loads the programs and emits the Start. Nothing is traced yet.
func newSession(options Options, mode trace.Mode) (*Session, error) {
	options.Delay = cmp.Or(max(options.Delay, 0), 500*time.Millisecond)
	options.RingBytes = cmp.Or(options.RingBytes, DefaultRingBytes)
	if bits.OnesCount(uint(options.RingBytes)) != 1 || options.RingBytes < os.Getpagesize() || options.RingBytes > 1<<30 {
		return nil, fmt.Errorf("a ring of %d bytes: the size must be a power of two from a page to 1 GiB", options.RingBytes)
	}
	if err := proc.Check(); err != nil {
		return nil, err
	}
	debugDirs, err := image.NewDebugDirs(options.DebugDirs)
	if err != nil {
		return nil, err
	}
	k, err := kernel.Open(kernel.Config{Latency: options.Latency, EveryFault: options.EveryFault, RingBytes: options.RingBytes})
	if err != nil {
		return nil, explain(err)
	}
	s := &Session{options: options, kernel: k, machine: withDebugDirs{newMachine(k), debugDirs}, coverage: newCoverage()}
	s.emit = s.hold
	if err := s.start(mode); err != nil {
		k.Close()
		return nil, explain(err)
	}
	if err := s.startWarming(); err != nil {
		k.Close()
		return nil, err
	}
	return s, nil
}

func (s *Session) start(mode trace.Mode) error {
	start := &trace.Start{Version: s.options.Version, Mode: mode, Rank: Rank(), Latency: s.options.Latency, Host: proc.Host()}
	start.ControlCalls = true
	start.StuckFaults, start.PageTables = mode == trace.ModeList || s.options.Latency, trace.No
	if s.kernel.CanWalkPages() {
		start.PageTables = trace.Yes
	}
	start.Operations = mode != trace.ModeList
	start.Host.CopyOnFork, start.Host.CopiesSmallPages = s.kernel.CopiesPinnedPages()
	if err := s.rdma.loadTables(s.kernel, s.options.BTF); err != nil {
		return err
	}
	if mode != trace.ModeList {
		if err := s.kernel.Hook(s.options.Hooks); err != nil {
			return err
		}
		s.rdma.hook(s.kernel, s.options.Hooks)
		s.kernel.ForgetSkips()
	}
	s.decoder = decode.New(s.machine, s.deliver)
	s.decoder.Problems, s.decoder.LostRecords = s.rdma.problems, s.hasLostRecords
	if mode != trace.ModeList && s.options.Latency {
		start.FaultCost = s.measureFaultCost()
	}
	start.Hooks, start.Wall = s.kernel.Mechanism(kernel.GroupCalls), s.kernel.Wall(s.decoder.Epoch())
	s.deliver(start)
	s.decoder.SetGroups(s.kernel.Groups())
	if s.kernel.CanWalkPages() {
		return nil
	}
	if mode == trace.ModeList {
		s.decoder.Incomplete("this machine's page tables cannot be read, so cold pages are not found")
	} else {
		s.decoder.Warn("this machine's page tables cannot be read, so faults have no cause and buffers no residency")
	}
	return nil
}

// beginSpan makes this moment, at which the probes are live, the start of the
// trace. What was found or seen while they were being attached gets time 0.
func (s *Session) beginSpan() {
	elapsed := s.decoder.ResetClock()
	for _, event := range s.backlog {
		event.Head().Time = max(event.Head().Time-elapsed, 0)
		if start, ok := event.(*trace.Start); ok {
			start.Wall = start.Wall.Add(elapsed)
		}
	}
}

// endSpan makes this moment the end of the trace, and the time of all that is found while it is wound up.
func (s *Session) endSpan() time.Duration {
	end, emit := s.decoder.Now(0).Time, s.emit
	s.emit = func(event trace.Event) {
		event.Head().Time = min(event.Head().Time, end)
		emit(event)
	}
	return end
}

func (s *Session) hold(event trace.Event) {
	if fault, ok := event.(*trace.Fault); ok {
		event = new(*fault)
	}
	s.backlog = append(s.backlog, event)
}

func (s *Session) deliver(event trace.Event) {
	switch event := event.(type) {
	case *trace.Process:
		s.join(event)
	case *trace.Exit:
		s.leave(event.PID)
		delete(s.roots, event.PID)
		s.selection.forget(event.PID)
	}
	if s.warmer != nil {
		s.warmer.Observe(event)
	}
	s.emit(event)
}

// Processes returns the ids of the processes that are being traced, in order.
func (s *Session) Processes() []int { return s.decoder.Processes() }

// Stream calls emit for each event, from the [trace.Start] to the [trace.Stop],
// on the calling goroutine. It ends with the command or the target, or with
// ctx, which is no error, and it closes the session. A trace that ends before
// its command does is incomplete.
//
// The processes never wait for emit. If it is too slow, events are lost, and a
// [trace.Loss] counts them.
func (s *Session) Stream(ctx context.Context, emit func(trace.Event)) error {
	if s.kernel == nil {
		return errors.New("the session is closed")
	}
	defer s.Close()
	defer context.AfterFunc(ctx, s.kernel.Ring.Wake)()
	s.emit = emit
	for i, event := range s.backlog {
		s.backlog[i] = nil
		emit(event)
	}
	s.backlog = nil

	for next := time.Now().Add(s.options.Delay); ; {
		s.catchUp()
		if !time.Now().Before(next) {
			s.tick()
			next = time.Now().Add(s.options.Delay)
		}
		if ctx.Err() != nil || s.command.outlastsTrace() || s.targetEnded() {
			break
		}
		if !s.hasWork() {
			s.kernel.Ring.Wait(min(time.Until(next), s.untilWarming()))
		}
	}
	s.finish()
	return nil
}

// targetEnded reports whether the command or the target has ended, and its
// descendants have too or have had a second to: one that is exiting should not be cut off.
func (s *Session) targetEnded() bool {
	const grace = time.Second
	if s.command != nil && s.command.status() < 0 || s.command == nil && (s.selection != nil || len(s.roots) > 0) {
		return false
	}
	if s.targetEndedAt.IsZero() {
		s.targetEndedAt = time.Now()
	}
	return len(s.members) == 0 || time.Since(s.targetEndedAt) >= grace
}

func (s *Session) tick() {
	s.closeUnusedEvents()
	s.clearFilterWhenDue()
	s.selection.rescan()
	s.decoder.SurveyDropped()
	s.followWaits()
	s.updateLosses()
	if s.options.Tick != nil {
		s.options.Tick()
	}
}

func (s *Session) finish() {
	stop := &trace.Stop{Status: -1}
	if s.command != nil {
		stop.Status = s.command.status()
		stop.TimeUp = stop.Status < 0 && s.command.timeUp.Load()
	}
	s.selection.scanAtEnd()
	s.judgeWaits()
	s.drain()
	survivors := s.Processes()
	s.stopFaults(func() { stop.Time = s.endSpan() })
	if pids, missed := s.selection.takeCandidates(); missed || slices.ContainsFunc(pids, func(pid int) bool { return !s.decoder.Traces(pid) }) {
		s.decoder.Incomplete("a process began or ended before it could be traced; qtrace run misses nothing")
	}
	s.decoder.EndWaits()
	s.decoder.EndControls()
	s.decoder.SurveyAll(s.drain)
	s.reportFinalLosses()
	if s.reported.Records > 0 {
		survivors = s.Processes() // the others had ended, and the record of that was lost
	}
	if stop.TimeUp {
		s.decoder.Warn("the trace covers only the start of its command, which still ran when the time was up")
	} else {
		s.reportSurvivors(survivors, stop.Status >= 0)
	}
	s.decoder.WarnAboutBudget()
	s.selection.warnIfNoMatch(s.decoder)
	s.deliver(stop)
}

// reportSurvivors names the processes that the end of the trace cut off. An
// attach covers a span of time, and a run the whole of a command's work.
func (s *Session) reportSurvivors(live []int, commandEnded bool) {
	if s.command != nil && !commandEnded {
		s.decoder.Incomplete(fmt.Sprintf("the trace was stopped before its command ended, and process %d went on untraced", s.command.process.Pid))
		return
	}
	if len(live) == 0 {
		return
	}
	who := fmt.Sprint("process ", live[0])
	if len(live) > 1 {
		who += fmt.Sprintf(" and %d more", len(live)-1)
	}
	switch {
	case commandEnded:
		s.decoder.Incomplete(who + " outlived the command, and went on untraced; have the command wait, or stay in the foreground")
	case s.targetEndedAt.IsZero():
	case slices.ContainsFunc(live, s.decoder.HasBuffers):
		s.decoder.Incomplete(who + " outlived the target, with buffers, and went on untraced; attach to that process too")
	default:
		s.decoder.Warn(who + " outlived the target, and went on untraced")
	}
}

// Close ends a session without its events, and leaves its processes running.
// It does nothing after [Session.Stream].
func (s *Session) Close() {
	if s.kernel == nil {
		return
	}
	s.closeFamilies()
	s.kernel.Close()
	s.stopWarming()
	s.kernel = nil
	if s.command != nil {
		close(s.command.releaseParent)
	}
}
