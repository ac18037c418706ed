package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

var eventConfigs = map[bpfFaultEvent]uint64{
	EventBegin:  unix.PERF_COUNT_SW_PAGE_FAULTS,
	EventMinor:  unix.PERF_COUNT_SW_PAGE_FAULTS_MIN,
	EventMajor:  unix.PERF_COUNT_SW_PAGE_FAULTS_MAJ,
	EventSwitch: unix.PERF_COUNT_SW_CONTEXT_SWITCHES,
}

// Events are the perf events that run the fault programs for some threads, and
// for all that inherit from them.
type Events struct {
	kernel       *Kernel
	begins, ends []int
}

// NewEvents returns an empty set. [Kernel.Hook] must have succeeded.
func (k *Kernel) NewEvents() *Events { return &Events{kernel: k} }

// wanted lists the events of a thread. The one for a fault's beginning comes
// last, so that no fault is seen to begin whose end would be missed.
func (k *Kernel) wanted() []bpfFaultEvent {
	if k.onSwitch != nil {
		return []bpfFaultEvent{EventSwitch, EventMajor, EventMinor, EventBegin}
	}
	if k.config.Latency {
		return []bpfFaultEvent{EventMajor, EventMinor, EventBegin}
	}
	return []bpfFaultEvent{EventBegin}
}

// openEvent returns a disabled event that has its program.
func (k *Kernel) openEvent(event bpfFaultEvent, tid int, flags uint64) (int, error) {
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: eventConfigs[event], Sample: 1, Sample_type: unix.PERF_SAMPLE_ADDR,
		Bits: unix.PerfBitDisabled | unix.PerfBitInherit | flags,
	}
	attr.Size = uint32(unsafe.Sizeof(attr))
	fd, err := unix.PerfEventOpen(&attr, tid, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if errors.Is(err, unix.EMFILE) && raiseFileLimit() {
		fd, err = unix.PerfEventOpen(&attr, tid, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	}
	if err != nil {
		return -1, fmt.Errorf("open a perf event: %w", err)
	}
	program := k.end
	switch event {
	case EventBegin:
		program = k.begin
	case EventSwitch:
		program = k.onSwitch
	}
	if err := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, program.FD()); err != nil {
		return -1, errors.Join(fmt.Errorf("attach to a perf event: %w", err), unix.Close(fd))
	}
	return fd, nil
}

// raiseFileLimit lifts the hard limit, up to which Go has already taken the soft one.
func raiseFileLimit() bool {
	const usualCeiling = 1 << 20 // fs.nr_open
	var limit unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && limit.Max < usualCeiling &&
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: usualCeiling, Max: usualCeiling}) == nil
}

func (e *Events) keep(event bpfFaultEvent, fd int) {
	if event == EventBegin {
		e.begins = append(e.begins, fd)
	} else {
		e.ends = append(e.ends, fd)
	}
}

// OpenForChildren opens events on the calling thread that come on in its children when they exec.
func (e *Events) OpenForChildren() error {
	for _, event := range e.kernel.wanted() {
		fd, err := e.kernel.openEvent(event, 0, unix.PerfBitEnableOnExec)
		if err != nil {
			return err
		}
		e.keep(event, fd)
	}
	return nil
}

// Cover opens the events that a thread lacks, and reports whether it lacked
// any. If so, threads that it started meanwhile may lack them too.
func (e *Events) Cover(tid int, facts TaskFacts) (lacked bool, err error) {
	for _, event := range e.kernel.wanted() {
		if err == nil && facts.Coverage&(1<<event) == 0 {
			lacked, err = true, e.add(event, tid)
		}
	}
	if errors.Is(err, unix.ESRCH) {
		err = nil
	}
	return lacked, err
}

// add opens one event. A thread that is created before the program is attached
// inherits an event that would count and never report, so such an event is closed and opened again.
func (e *Events) add(event bpfFaultEvent, tid int) error {
	for {
		fd, err := e.kernel.openEvent(event, tid, 0)
		if err != nil {
			return err
		}
		inheritedTooEarly := func() bool { return e.kernel.command(CommandChildrenLackProgram, uint64(fd), 0, 0) == OutcomeDone }
		if !inheritedTooEarly() {
			if err := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_ENABLE, 0); err != nil {
				return errors.Join(fmt.Errorf("enable a perf event: %w", err), unix.Close(fd))
			}
			// A clone that was in progress may only now have put its copy on the list.
			if !inheritedTooEarly() {
				e.keep(event, fd)
				return nil
			}
		}
		e.kernel.closeEvent(fd, event == EventBegin)
	}
}

func disable(fd int) { _ = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_DISABLE, 0) } // a dead event is off already

func count(fd int) uint64 {
	var value [8]byte
	_, _ = unix.Read(fd, value[:]) // 0 then, which claims no loss
	return binary.LittleEndian.Uint64(value[:])
}

func (k *Kernel) closeEvent(fd int, counts bool) {
	if counts {
		disable(fd)
		k.closedCount += count(fd)
	}
	_ = unix.Close(fd) // closing a descriptor frees it, whatever the result
}

// DisableBegins lets no more faults be seen to begin.
func (e *Events) DisableBegins() {
	for _, fd := range e.begins {
		disable(fd)
	}
}

// Count returns perf's own count of faults, which includes those for which no program ran.
func (e *Events) Count() (faults uint64) {
	for _, fd := range e.begins {
		faults += count(fd)
	}
	return faults
}

// Close takes the events from every thread that has them, and adds their count to [Kernel.ClosedCount].
func (e *Events) Close() {
	for _, fd := range e.begins {
		e.kernel.closeEvent(fd, true)
	}
	for _, fd := range e.ends {
		e.kernel.closeEvent(fd, false)
	}
	e.begins, e.ends = nil, nil
}

// CloseUnused is [Events.Close] for the events that no thread has any more.
func (e *Events) CloseUnused() {
	closeUnused := func(fds []int, counts bool) []int {
		return slices.DeleteFunc(fds, func(fd int) bool {
			unused := e.kernel.command(CommandEventInUse, uint64(fd), 0, 0) == OutcomeGone
			if unused {
				e.kernel.closeEvent(fd, counts)
			}
			return unused
		})
	}
	e.begins, e.ends = closeUnused(e.begins, true), closeUnused(e.ends, false)
}

// Len returns the number of open events.
func (e *Events) Len() int { return len(e.begins) + len(e.ends) }

// ClosedCount returns the faults counted by the events that are closed.
func (k *Kernel) ClosedCount() uint64 { return k.closedCount }
