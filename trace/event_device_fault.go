package trace

import (
	"syscall"
	"time"

	"qtrace/internal/fields"
)

// DeviceFault says that the kernel gave a device pages of an on-demand registration.
// Its time is when that ended, and its PID is the owner of the memory. Its TID is 0
// unless a thread of that process did the work. The pages that a registration
// finds present as it is made have no event.
type DeviceFault struct {
	Header
	Range             // what the device asked for
	ID       BufferID // 0 if the registration is not known
	Duration time.Duration
	// Prefetch says that it is no fault: the program asked for the pages with ibv_advise_mr.
	Prefetch bool
	Errno    syscall.Errno
}

func (e *DeviceFault) describe(l *fields.List) string {
	l.Buffer()
	l.Duration("duration", e.Duration)
	e.Range.describe(l)
	l.Flag("prefetch", e.Prefetch)
	l.Errno(e.Errno)
	return "device-fault"
}

func (e *DeviceFault) code(c *codec) {
	c.span(&e.Range)
	integers(c, &e.ID)
	integers(c, &e.Duration)
	integers(c, &e.Errno)
	c.flags(&e.Prefetch)
}
