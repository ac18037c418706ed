package verify

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"qtrace/alloc"
	"qtrace/internal/pretouch"
	"qtrace/report"
	"qtrace/trace"
)

var changedBytes = counted("bytes that warming changed", func(v *Variant) uint64 { return v.Observed.ChangedBytes })

// warmThenPost has another process take the faults of the rings, by the call that qtrace warm makes.
// They are cold because nothing has touched them or, with forked set, because of a fork after they were filled.
func warmThenPost(forked bool) func(*trial) error {
	return func(s *trial) error {
		helper, err := pretouch.Start() // before the rings, since it is a fork too
		if err != nil {
			return err
		}
		defer helper.Close()
		_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(helper.PID), 0, 0, 0) // it fails without Yama
		var rings [][]byte
		var content byte
		err = s.allocate(func() (err error) {
			if rings, err = s.makeRings(&alloc.Allocator{Populate: forked}, queues); err == nil && !forked {
				err = s.warm(helper, rings)
			}
			return err
		})
		if err == nil && forked {
			content = stamp
			for _, ring := range rings {
				copy(ring, bytes.Repeat([]byte{content}, len(ring)))
			}
			err = errors.Join(s.fork(&rings[0][0]), s.warm(helper, rings))
		}
		if err == nil {
			s.Pages, s.PageBytes, err = pagesOf(rings)
		}
		if err != nil || s.Skipped != "" {
			return err
		}
		s.Warmed = s.Pages
		for _, ring := range rings {
			s.ChangedBytes += uint64(len(ring) - bytes.Count(ring, []byte{content}))
		}
		return s.fill(rings)
	}
}

func (s *trial) warm(helper *pretouch.Helper, rings [][]byte) error {
	self, err := os.Open("/proc/" + strconv.Itoa(s.PID))
	if err != nil {
		return err
	}
	defer func() { _ = self.Close() }()
	for _, ring := range rings {
		address := uint64(uintptr(unsafe.Pointer(&ring[0])))
		if err := helper.Touch(pretouch.Request{Thread: s.PID, Folder: int(self.Fd()), Address: address, Bytes: uint64(len(ring)), Node: -1}); err != nil {
			s.Skipped = "warming does not work here (" + err.Error() + "); see qtrace doctor"
		}
	}
	return nil
}

// markWarmed keeps a scenario's report from passing off warmed rings as the allocator's doing.
func markWarmed(r *report.Report, outcomes []outcome) {
	var pages uint64
	for _, o := range outcomes {
		pages += o.Warmed
	}
	if pages > 0 {
		r.Warming = &report.Warming{Pages: pages, Left: map[trace.ColdReason]uint64{}}
	}
}
