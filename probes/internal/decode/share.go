package decode

import "slices"

// Processes made with CLONE_VM or vfork have one program between them.

func (p *process) use(program *program) {
	p.program, p.mayOwn = program, len(program.users) == 0
	p.users = append(p.users, p)
}

// isKeeper reports whether p is the oldest user of its address space, and so speaks for it.
func (p *process) isKeeper() bool { return p.users[0] == p }

// leaveProgram is for an exec or an exit. What p has in a program that others still use goes to the oldest of them.
func (d *Decoder) leaveProgram(p *process) {
	d.endWaits(p, false, anyWait)
	p.controls = nil // each returns first, so any that is left has lost its record
	if len(p.users) == 1 {
		d.endProgram(p)
		return
	}
	for _, c := range slices.Clone(p.unmapping) {
		if c.process == p {
			d.finishUnmap(p, c.header.TID)
		}
	}
	p.users = slices.DeleteFunc(p.users, func(user *process) bool { return user == p })
	// The child of a vfork makes nothing, and should not cost a walk over its parent's buffers.
	if !p.mayOwn {
		return
	}
	heir := p.users[0]
	pass := func(owner **process) {
		if *owner == p {
			*owner = heir
		}
	}
	for _, o := range p.objects {
		pass(&o.process)
	}
	for _, pin := range p.pinned.byUmem {
		pass(&pin.process)
	}
	p.passHoldings(heir)
	heir.mayOwn = true
	p.buffers.Ascend(func(b *buffer) bool {
		pass(&b.process)
		return true
	})
}

// userOf returns a traced process that has the address space with this struct mm_struct, or nil.
func (d *Decoder) userOf(mm uint64) *process {
	for _, pid := range d.Processes() {
		p := d.processes[pid]
		if p.mm != mm {
			continue
		}
		// It may have ended or called exec since, and the kernel may have used the struct again.
		if live := d.machine.Open(pid); live != nil {
			facts, err := live.Inspect()
			if live.Close(); err == nil && facts.Mm == mm {
				return p
			}
		}
	}
	return nil
}
