package ledger

import (
	"math"
	"slices"
	"time"

	"qtrace/trace"
)

// share puts a new process into the address space of another, as CLONE_VM and vfork do.
func (p *Process) share(other *Process) {
	if other.users == nil {
		other.users = []*Process{other}
	}
	p.Space, p.MapCount, p.ForkSafe = other.Space, other.MapCount, other.ForkSafe
	p.users = append(p.users, p)
}

// leaveSpace ends p's address space, unless another process still uses it. That one then gets p's buffers.
func (l *Ledger) leaveSpace(p *Process, t time.Duration) {
	if len(p.users) < 2 {
		l.endSpace(p, t)
	} else {
		p.passObjects(p.users[1])
		for b := range p.LiveBuffers {
			b.passTo(p.users[1])
		}
	}
	p.users = slices.DeleteFunc(p.users, func(user *Process) bool { return user == p })
	l.history.forget(p, trace.Range{End: math.MaxUint64})
	p.Space = &Space{began: l.Serial}
}

func (b *Buffer) passTo(heir *Process) {
	b.Process.populateFaults -= b.populate.faults
	b.Process.pinFaults -= b.pin.faults
	heir.populateFaults += b.populate.faults
	heir.pinFaults += b.pin.faults
	id := *b.ID
	id.PID = heir.PID
	b.ID, b.Process, heir.HadBuffers = &id, heir, true
}

// keeper returns the process that has the buffers of p's address space, and the kernel's own faults in it.
func (p *Process) keeper() *Process {
	if len(p.users) > 0 {
		return p.users[0]
	}
	return p
}
