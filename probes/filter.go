package probes

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
)

// clearEvery is how often the kernel's filter is cleared. A mark outlasts its buffer by once to twice as long.
// It is a variable so that tests can clear without a pause.
var clearEvery = 5 * time.Second

func (s *Session) clearFilterWhenDue() {
	if s.clearedAt.IsZero() {
		s.clearedAt = time.Now()
	}
	if time.Since(s.clearedAt) >= clearEvery {
		s.clearFilter()
		s.clearedAt = time.Now()
	}
}

// clearFilter takes back the marks of what has ended, or in time every fault would pass the filter.
//
// Only old marks go, which no hook has made since the last sweep. A hook marks after it has reserved
// its record, so the first drain tells of all that they were made for.
func (s *Session) clearFilter() {
	s.drain()
	for _, pid := range s.Processes() {
		if !s.decoder.NeedsMarks(pid) {
			continue
		}
		// Its view is read each time, since the record of an exec may have been lost.
		view, err := s.filterView(pid)
		if err == nil {
			s.decoder.SetFilterView(pid, view)
		} else if !errors.Is(err, kernel.ErrGone) {
			return
		}
	}
	// A process that had ended or called exec by then may have left its marks to a child.
	s.drain()
	s.decoder.KeepMarks(s.kernel.Filter)
	s.kernel.Filter.Sweep()
}

func (s *Session) filterView(pid int) (kernel.FilterView, error) {
	folder, err := proc.Open(pid)
	if err != nil {
		// /proc may only be hiding it.
		if _, err := unix.Getpgid(pid); errors.Is(err, unix.ESRCH) {
			return kernel.FilterView{}, kernel.ErrGone
		}
		return kernel.FilterView{}, err
	}
	defer folder.Close()
	return s.kernel.FilterView(kernel.Task(folder.FD))
}
