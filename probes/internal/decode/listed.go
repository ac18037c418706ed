package decode

// ListedBytes returns how much of a process's VmPin is in pins that have been seen or found.
func (d *Decoder) ListedBytes(pid int) (bytes uint64) {
	if p := d.processes[pid]; p != nil {
		for _, c := range d.charges {
			if c.program == p.program {
				bytes += c.bytes()
			}
		}
	}
	return bytes
}
