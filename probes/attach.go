package probes

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// Attach starts to trace running processes, and finds the buffers that they
// have already. Every thread's probes are live when it returns.
func Attach(options Options, target Target) (*Session, error) {
	s, pids, err := open(options, target, trace.ModeAttach)
	if err != nil {
		return nil, err
	}
	s.roots = map[int]bool{}
	for _, pid := range pids {
		s.roots[pid] = true
	}
	if s.selection != nil {
		s.kernel.Discover(s.selection.rdma, s.selection.root)
	}
	err = s.adopt(append(pids, s.selection.scan(s.kernel)...))
	if err == nil {
		err = explain(s.coverThreads())
	}
	if err == nil && s.targetEnded() {
		err = fmt.Errorf("process %d ended during the attach; to trace a short-lived command, use qtrace run", pids[0])
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.beginSpan()
	// The pages of a pin that was found must be known before the process changes them, or ends.
	s.decoder.CompareQueuedPins(s.drain)
	s.warm()
	return s, nil
}

// List emits a stream that holds the buffers of the target's processes, without
// their descendants, as they are now. It hooks nothing.
func List(options Options, target Target, emit func(trace.Event)) error {
	options.RingBytes, options.Warm = os.Getpagesize(), nil
	s, pids, err := open(options, target, trace.ModeList)
	if err != nil {
		return err
	}
	defer s.Close()
	for _, event := range s.backlog {
		emit(event)
	}
	s.emit, s.nextFamily = emit, s.newFamily()
	for _, pid := range append(pids, s.selection.scan(s.kernel)...) {
		if folder, err := proc.OpenLive(pid); err == nil {
			if status, ok := folder.Status(); ok && !s.decoder.Traces(pid) {
				s.decoder.Find(pid, status.Parent)
			}
			folder.Close()
		}
	}
	s.judgeWaits()
	s.decoder.EndWaits()
	s.decoder.SurveyAll(s.drain)
	s.selection.warnIfNoMatch(s.decoder)
	emit(&trace.Stop{Header: s.decoder.Now(0), Status: -1})
	return nil
}

// open checks a target, before the work of loading anything, and returns the processes that it names.
func open(options Options, target Target, mode trace.Mode) (*Session, []int, error) {
	selection, err := newSelection(target)
	if err != nil {
		return nil, nil, err
	}
	if err := proc.Check(); err != nil {
		return nil, nil, err
	}
	var pids []int
	for _, id := range target.PIDs {
		pid, err := processOf(id)
		if err != nil {
			return nil, nil, fmt.Errorf("process %d: %w", id, err)
		}
		pids = append(pids, pid)
	}
	slices.Sort(pids) // mostly, parents before children
	s, err := newSession(options, mode)
	if err != nil {
		return nil, nil, err
	}
	s.selection = selection
	return s, slices.Compact(pids), nil
}

// processOf takes the id of a process or of any of its threads.
func processOf(id int) (int, error) {
	folder, err := proc.Open(id)
	if err != nil {
		return 0, errors.New("no such process; check the id with ps")
	}
	status, _ := folder.Status()
	folder.Close()
	if status.PID == os.Getpid() {
		return 0, errors.New("qtrace cannot trace itself; give another id")
	}
	if folder, err = proc.OpenLive(status.PID); err != nil {
		return 0, errors.New("it has ended or is a kernel thread, so it has no memory to trace; check the id with ps")
	}
	folder.Close()
	return status.PID, nil
}

// adopt puts the hooks on processes and their descendants, and leaves their threads to [Session.coverThreads].
func (s *Session) adopt(pids []int) error {
	tried := map[int]bool{os.Getpid(): true}
	for len(pids) > 0 {
		for _, pid := range pids {
			if !tried[pid] {
				tried[pid] = true
				if err := s.adoptOne(pid); err != nil {
					return err
				}
			}
		}
		// The hooks add the children that are created from now on. Older ones must be looked for.
		pids = slices.DeleteFunc(proc.Processes(), func(pid int) bool {
			return tried[pid] || s.decoder.Traces(pid) || !s.decoder.Traces(parentOf(pid))
		})
	}
	return nil
}

func parentOf(pid int) int {
	folder, err := proc.Open(pid)
	if err != nil {
		return 0
	}
	defer folder.Close()
	status, _ := folder.Status()
	return status.Parent
}

func (s *Session) adoptOne(pid int) error {
	folder, err := proc.OpenLive(pid)
	if err != nil {
		delete(s.roots, pid)
		return nil
	}
	defer folder.Close()
	status, _ := folder.Status()
	switch err := s.kernel.Adopt(kernel.Task(folder.FD)); {
	case errors.Is(err, kernel.ErrGone):
		delete(s.roots, pid)
	case errors.Is(err, kernel.ErrTraced):
	case err != nil:
		return err
	default:
		// Its buffers are named before any of its faults is seen, so each is put in the right phase.
		s.nextFamily = s.newFamily()
		s.decoder.Find(pid, status.Parent)
		s.uncovered[pid] = true
	}
	return nil
}

const endedUntraced = "a process ended before it could be traced; qtrace run misses nothing"

// adoptCandidates starts to trace the processes that have come to match the selection.
func (s *Session) adoptCandidates() {
	pids, missed := s.selection.takeCandidates()
	if missed {
		s.decoder.Incomplete(endedUntraced)
	}
	pids = slices.DeleteFunc(pids, s.decoder.Traces)
	if len(pids) == 0 {
		return
	}
	if err := s.adopt(pids); err != nil {
		s.decoder.Incomplete("some processes are not traced: " + err.Error())
	}
	if slices.ContainsFunc(pids, func(pid int) bool { return !s.decoder.Traces(pid) }) {
		s.decoder.Incomplete(endedUntraced)
	}
	s.decoder.Warn("processes that began during the trace were found a moment later, and their first faults are not counted")
	if slices.ContainsFunc(pids, s.decoder.HasBuffers) {
		s.decoder.Incomplete("a process had queues by the time that it was found, and may have faulted on them unseen; qtrace run misses nothing")
	}
}
