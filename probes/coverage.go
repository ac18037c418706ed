package probes

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// family is a process that the trace began with, and its descendants since. They
// inherit its fault events, which therefore stay open until the last has ended.
type family struct {
	events  *kernel.Events
	members int
	checked int // how many events it had after the last look for unused ones
}

type member struct {
	family *family
	// coveredAt is the kernel's clock when every thread was known to have its events, or 0 before that.
	coveredAt uint64
}

type threadID struct{ pid, tid int }

// coverage makes sure that every thread of the traced processes has its fault events.
type coverage struct {
	families   map[*family]bool
	nextFamily *family // that of the next process without a traced parent
	members    map[int]member
	uncovered  map[int]bool // processes with a thread that may lack events
	newest     []threadID   // the last threads that began without events
	inspected  int          // threads, each time that one was
	// stripped holds, for a process whose exec took its events away, the kernel's count of its faults at that time.
	stripped map[int]uint64
	stopping bool
}

func newCoverage() coverage {
	return coverage{families: map[*family]bool{}, members: map[int]member{}, uncovered: map[int]bool{}, stripped: map[int]uint64{}}
}

func (s *Session) newFamily() *family {
	f := &family{events: s.kernel.NewEvents()}
	s.families[f] = true
	return f
}

func (s *Session) join(p *trace.Process) {
	m, hasParent := s.members[p.Parent]
	switch {
	case p.Origin == trace.OriginCommand:
		m = member{s.nextFamily, 1}
	case p.Origin == trace.OriginFound:
		m = member{s.nextFamily, 0}
	case !hasParent:
		// The record of its fork was lost, so it is not known whose events it has.
		m = member{s.newFamily(), 1}
	}
	if m.coveredAt == 0 {
		s.uncovered[p.PID] = true
	}
	m.family.members++
	s.members[p.PID] = m
}

func (s *Session) leave(pid int) {
	s.members[pid].family.members--
	delete(s.members, pid)
	delete(s.uncovered, pid)
	delete(s.stripped, pid)
}

// closeUnusedEvents asks the kernel which events no thread has any more. The members do not tell:
// a thread may fault while it exits, and the record of a fork may have been lost.
func (s *Session) closeUnusedEvents() {
	for f := range s.families {
		// One that lives gets new events each time that an exec strips a member.
		if f.members == 0 || f.events.Len() > 2*f.checked {
			f.events.CloseUnused()
			f.checked = f.events.Len()
		}
		if f.members == 0 && f.events.Len() == 0 {
			delete(s.families, f)
		}
	}
}

func (s *Session) closeFamilies() {
	for f := range s.families {
		f.events.Close()
	}
	clear(s.families)
}

func (s *Session) onUncovered(r *kernel.Uncovered) {
	pid := int(r.Head.Pid)
	m, ok := s.members[pid]
	if !ok || s.stopping {
		return
	}
	const maxNewest = 16
	s.uncovered[pid] = true
	s.newest = append(s.newest[max(len(s.newest)+1-maxNewest, 0):], threadID{pid, int(r.Head.Tid)})
	switch {
	case m.coveredAt == 0 || r.Head.Time < m.coveredAt:
	case r.AfterExec:
		s.stripped[pid] = cmp.Or(s.stripped[pid], r.Faults)
		s.decoder.Incomplete(fmt.Sprintf("process %d ran a program that gains privileges, which strips a trace; "+
			"its faults were not seen until qtrace had attached again", pid))
	default:
		s.decoder.Incomplete(fmt.Sprintf("a thread of process %d began without its probes; its first faults were not seen", pid))
	}
}

// coverThreads opens fault events on the threads that have none. A thread that starts or ends
// meanwhile can be missed, so it repeats until a round opens no event and sees no such thread.
func (s *Session) coverThreads() error {
	const timeout = 20 * time.Second
	// A clone call that began before its thread had events yields a child without them.
	// On a busy machine such a call can take a long time.
	const cloneTimeout = uint64(2 * time.Second)
	if len(s.uncovered) == 0 {
		return nil
	}
	s.kernel.SetAttaching(true)
	defer s.kernel.SetAttaching(false)
	working := map[int]bool{}
	var openedAt uint64
	var listed int
	for began, clean := time.Now(), false; !clean; {
		if time.Since(began) > timeout {
			clear(s.uncovered)
			return errors.New("threads come and go too fast to attach to them all")
		}
		// The listing of the round before sets the effort, since a parent that lacks events is found only by that.
		chased, err := s.coverNewest(listed)
		if err != nil {
			return err
		}
		if chased {
			openedAt = s.kernel.Now()
		}
		uncoveredBefore, inspectedBefore := s.kernel.UncoveredThreads(), s.inspected
		s.drain()
		maps.Copy(working, s.uncovered)
		clear(s.uncovered)
		lacked, cloningSince, err := s.cover(working)
		if err != nil {
			return err
		}
		now := s.kernel.Now()
		if listed = s.inspected - inspectedBefore; lacked {
			openedAt = now
		}
		cloning := cloningSince < openedAt && now-openedAt < cloneTimeout
		if clean = !lacked && !cloning && s.kernel.UncoveredThreads() == uncoveredBefore; cloning {
			time.Sleep(time.Millisecond)
		}
	}
	now := s.kernel.Now()
	for pid := range working {
		if m, ok := s.members[pid]; ok {
			s.members[pid] = member{m.family, now}
		}
	}
	s.reportGaps()
	return nil
}

// coverNewest covers threads as the fork hook tells of them, until it tells of no more or so many have
// been tried. A thread that lives only to start the next is gone before a listing of many others reaches it.
func (s *Session) coverNewest(tries int) (lacked bool, err error) {
	for tries > 0 {
		if s.drain(); len(s.newest) == 0 {
			break
		}
		id := s.newest[len(s.newest)-1]
		s.newest, tries = s.newest[:len(s.newest)-1], tries-1
		thread, err := proc.OpenThread(id.pid, id.tid)
		if err != nil {
			continue
		}
		opened, _, err := s.coverThread(id.pid, thread)
		if thread.Close(); err != nil {
			return false, err
		}
		lacked = lacked || opened
	}
	return lacked, nil
}

// reportGaps counts as lost what the stripped processes faulted until they were covered
// again. The kernel's count includes populated and pinned pages, so it is an upper bound.
func (s *Session) reportGaps() {
	for pid, before := range s.stripped {
		if folder, err := proc.Open(pid); err == nil {
			s.reportLoss(max(folder.Faults(), before)-before, 0, "at most so many faults came between an exec that gained privileges and the new attach")
			folder.Close()
		}
	}
	clear(s.stripped)
}

// cover opens the missing events of some processes' threads. It also returns
// the earliest time at which a clone call that is under way may have begun.
func (s *Session) cover(pids map[int]bool) (lacked bool, cloningSince uint64, err error) {
	cloningSince = ^uint64(0)
	for pid := range pids {
		if _, ok := s.members[pid]; !ok {
			continue
		}
		for thread := range proc.ThreadsOf(pid) {
			opened, since, err := s.coverThread(pid, thread)
			if err != nil {
				return false, 0, err
			}
			lacked, cloningSince = lacked || opened, min(cloningSince, cmp.Or(since, cloningSince))
		}
	}
	return lacked, cloningSince, nil
}

// coverThread is cover for one thread. The time is 0 if it is in no clone call.
func (s *Session) coverThread(pid int, thread proc.Folder) (lacked bool, cloningSince uint64, err error) {
	s.inspected++
	m, isMember := s.members[pid]
	facts, err := s.kernel.Inspect(kernel.Task(thread.FD))
	if isLive := err == nil; !isLive || !isMember {
		return false, 0, nil
	}
	if lacked, err = m.family.events.Cover(thread.ID, facts); err != nil {
		return false, 0, fmt.Errorf("attach %d: %w", pid, err)
	}
	return lacked, facts.CloningSince, nil
}

// stopFaults turns the fault events off, calls onStopped, and has everything sent that they saw.
func (s *Session) stopFaults(onStopped func()) {
	const lastFaults = 5 * time.Millisecond
	s.stopping = true
	for f := range s.families {
		f.events.DisableBegins()
	}
	onStopped()
	s.drain()
	if len(s.members) > 0 {
		time.Sleep(lastFaults) // one that takes longer is reported without its duration
	}
	s.closeFamilies()
	s.drain()
	for _, pid := range s.Processes() {
		for thread := range proc.ThreadsOf(pid) {
			s.kernel.SendPending(kernel.Task(thread.FD))
		}
		s.drain()
	}
}
