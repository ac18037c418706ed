package probes

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"qtrace/probes/internal/proc"
	"qtrace/probes/internal/warm"
	"qtrace/trace"
)

// WarmOptions ask qtrace to take the faults that buffers would take later. That changes no byte
// and stops no thread. Pages that it is not safe to touch are left cold, and a [trace.Warm] says why.
type WarmOptions struct {
	// Kinds are the buffers to warm. None means every queue buffer, but for DEVX memory whose queues are not known.
	Kinds []trace.Kind
	// Devices, if there are any, leaves out the buffers of all others.
	Devices []string
	// MaxBytes bounds the pages that are warmed, with any other memory that this adds, in
	// all processes together. Those of a buffer that has ended no longer count. 0 means [DefaultWarmBytes].
	MaxBytes uint64
	// DryRun touches nothing, and reports what would be done.
	DryRun bool
}

// DefaultWarmBytes is the limit on warming unless [WarmOptions] give another.
const DefaultWarmBytes = 256 << 20

// Warm is [List], but first warms the buffers as options.Warm says, which must not be nil.
// It fails, and touches no process, if a trial on a child shows that warming does not work here.
func Warm(options Options, target Target, emit func(trace.Event)) error {
	if options.Warm == nil {
		return errors.New("no options for warming were given")
	}
	options.RingBytes = os.Getpagesize()
	asked := warm.SinceBoot()
	s, pids, err := open(options, target, trace.ModeList)
	if err != nil {
		return err
	}
	defer s.Close()
	for _, event := range s.backlog {
		emit(event)
	}
	s.emit, s.nextFamily = emit, s.newFamily()
	for _, pid := range pids {
		s.findAndWarm(pid, asked)
	}
	for _, pid := range s.selection.scan(s.kernel) {
		s.findAndWarm(pid, math.MaxInt64)
	}
	if s.warmer.HasStuck() { // a survey reads /proc files that take the mmap lock
		s.decoder.Incomplete("a process did not let go of its mmap lock, so the pages were not read again")
	} else {
		s.decoder.SurveyAll(s.drain)
	}
	s.selection.warnIfNoMatch(s.decoder)
	emit(&trace.Stop{Header: s.decoder.Now(0), Status: -1})
	return nil
}

// findAndWarm leaves out a process that got its id after a moment of CLOCK_BOOTTIME.
func (s *Session) findAndWarm(pid int, startedBy time.Duration) {
	main, err := proc.Open(pid)
	if err != nil {
		return
	}
	defer main.Close()
	folder, err := proc.OpenLive(pid)
	if err != nil {
		return
	}
	defer folder.Close()
	locked := s.warmer.IsLocked(folder)
	switch status, ok := folder.Status(); {
	case !ok || !main.StartedBy(startedBy) || s.decoder.Traces(pid):
	case locked:
		s.decoder.Incomplete(fmt.Sprintf("the mmap lock of process %d was not free for %s, so it was left alone", pid, warm.Patience))
	default:
		s.decoder.Find(pid, status.Parent)
		s.warm()
	}
}

func (s *Session) newWarmer(options WarmOptions) (*warm.Warmer, error) {
	return warm.New(warm.Config{
		Kinds: options.Kinds, Devices: options.Devices, MaxBytes: cmp.Or(options.MaxBytes, DefaultWarmBytes), DryRun: options.DryRun,
		Kernel: s.kernel, Emit: s.deliver, Drain: s.drain,
		ListedBytes: func(pid int) uint64 { return s.decoder.ListedBytes(pid) },
		Now:         func() time.Duration { return s.decoder.Now(0).Time },
		FindArrays: func(pid int, ring trace.BufferID, read func(uint64, []byte)) {
			s.decoder.FindArrays(pid, ring, read, s.drain)
		},
	})
}

// startWarming does nothing unless the options ask for it.
func (s *Session) startWarming() (err error) {
	if s.options.Warm == nil {
		return nil
	}
	if s.warmer, err = s.newWarmer(*s.options.Warm); err != nil {
		return fmt.Errorf("warming does not work here: %w", err)
	}
	s.deliver(&trace.Warming{MaxBytes: s.warmer.MaxBytes, DryRun: s.warmer.DryRun})
	return nil
}

func (s *Session) stopWarming() {
	if s.warmer != nil {
		s.warmer.Close()
	}
}

// warm takes the faults of the buffers that are due.
func (s *Session) warm() {
	if s.warmer != nil {
		s.warmer.Round()
	}
}

// untilWarming returns how long the session may sleep, as far as warming goes.
func (s *Session) untilWarming() time.Duration {
	if s.warmer == nil {
		return math.MaxInt64
	}
	return s.warmer.Idle()
}

// tryWarming is never more than limited, since tracing does not depend on it.
func (s *Session) tryWarming() Check {
	warmer, err := s.newWarmer(WarmOptions{})
	if err != nil {
		cause, remedy, _ := strings.Cut(err.Error(), "; ")
		return Check{"warm", Limited, "qtrace warm and --warm will refuse: " + cause, remedy}
	}
	warmer.Close()
	return healthy("warm", fmt.Sprintf("%d cold pages of a child became writable, and no byte changed", warm.TrialPages))
}
