package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const beginEvent = bpfFaultEventEVENT_BEGIN

var eventConfigs = [...]uint64{
	beginEvent:               unix.PERF_COUNT_SW_PAGE_FAULTS,
	bpfFaultEventEVENT_MINOR: unix.PERF_COUNT_SW_PAGE_FAULTS_MIN,
	bpfFaultEventEVENT_MAJOR: unix.PERF_COUNT_SW_PAGE_FAULTS_MAJ,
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
	if k.config.Latency {
		return []bpfFaultEvent{bpfFaultEventEVENT_MAJOR, bpfFaultEventEVENT_MINOR, beginEvent}
	}
	return []bpfFaultEvent{beginEvent}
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
	if event == beginEvent {
		program = k.begin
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
	if event == beginEvent {
		e.begins = append(e.begins, fd)
	} else {
		e.ends = append(e.ends, fd)
	}
}

// Bequeath opens events on the calling thread that come on in its children when they exec.
func (e *Events) Bequeath() error {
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

// add opens one event. A thread that is born before the program is attached
// inherits an event that would count and never report, so that one is given up.
func (e *Events) add(event bpfFaultEvent, tid int) error {
	for {
		fd, err := e.kernel.openEvent(event, tid, 0)
		if err != nil {
			return err
		}
		spoilt := func() bool { return e.kernel.ask(bpfCommandCOMMAND_BARE_HEIRS, uint64(fd), 0, 0) == done }
		if !spoilt() {
			if err := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_ENABLE, 0); err != nil {
				return errors.Join(fmt.Errorf("enable a perf event: %w", err), unix.Close(fd))
			}
			// A birth that was under way has only now put its heir on the list.
			if !spoilt() {
				e.keep(event, fd)
				return nil
			}
		}
		e.kernel.retire(fd, event == beginEvent)
	}
}

func disable(fd int) { _ = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_DISABLE, 0) } // a dead event is off already

func count(fd int) uint64 {
	var value [8]byte
	_, _ = unix.Read(fd, value[:]) // 0 then, which claims no loss
	return binary.LittleEndian.Uint64(value[:])
}

func (k *Kernel) retire(fd int, counts bool) {
	if counts {
		disable(fd)
		k.retired += count(fd)
	}
	_ = unix.Close(fd) // closing a descriptor frees it, whatever the result
}

// StopBeginnings lets no more faults be seen to begin.
func (e *Events) StopBeginnings() {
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

// Close takes the events from every thread that has them, and adds their count to [Kernel.Retired].
func (e *Events) Close() {
	for _, fd := range e.begins {
		e.kernel.retire(fd, true)
	}
	for _, fd := range e.ends {
		e.kernel.retire(fd, false)
	}
	e.begins, e.ends = nil, nil
}

// Retired returns the count of the events that are closed.
func (k *Kernel) Retired() uint64 { return k.retired }
