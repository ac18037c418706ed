package decode

import "qtrace/probes/internal/kernel"

// nameCaller names the thread of a call, which may take no fault that would. A
// main thread that gives no name has that of its process.
func (d *Decoder) nameCaller(p *process, record kernel.Record) {
	if regs, _ := record.Stack(); regs != nil && record.Head().Tid != record.Head().Pid {
		d.nameThread(p, d.header(record.Head()), regs.Comm)
	}
}
