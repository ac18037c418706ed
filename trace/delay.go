package trace

import (
	"time"

	"qtrace/internal/fields"
)

// LongDelay is how long a fault or a call must last to get a [Delay].
const LongDelay = 100 * time.Microsecond

// Delay says where most of the time of a slow fault or call went. It is zero for one that was not examined.
type Delay struct {
	Reason Reason
	// Cgroup says that a [ReasonReclaim] was for the limit of a cgroup, and not for the host.
	Cgroup bool
	// Holder is the thread that held the lock of a [ReasonLock], or 0 if the kernel did not
	// say. It may be of another process, or of the kernel.
	Holder     int
	HolderComm string
}

func (d *Delay) describe(l *fields.List) {
	l.Text("reason", d.Reason.String())
	l.Flag("cgroup_limit", d.Cgroup)
	l.Number("holder", d.Holder)
	l.Text("holder_name", d.HolderComm)
}

func (d *Delay) code(c *codec) {
	label(c, &d.Reason)
	c.flags(&d.Cgroup)
	integers(c, &d.Holder)
	c.texts(&d.HolderComm)
}
