package decode

import (
	"encoding/binary"
	"slices"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// FindArrays looks again for the per-slot arrays of the object that has a ring. A provider may allocate them
// after its command, and the hooks tell of that only at the next fault, which is too late for warming.
// read copies the process's memory, and drain brings in the mappings that hold what was read.
func (d *Decoder) FindArrays(pid int, id trace.BufferID, read func(address uint64, buffer []byte), drain func()) {
	uobject, o := d.objectWith(pid, id)
	if o == nil {
		return
	}
	live := d.machine.Open(pid)
	if live == nil {
		return
	}
	defer live.Close()
	file := kernel.UverbsFile{Address: o.file, Special: o.special}
	raw, ok := live.Object(uobject, file)
	if !ok || raw.UserHandle == 0 || o.DEVX {
		return
	}
	var copied kernel.Provider
	read(raw.UserHandle, copied.Object[:])
	// The provider frees its struct only after the object.
	_, ok = live.Object(uobject, file)
	if drain(); !ok || d.objects[uobject] != o {
		return
	}
	header := d.Now(pid)
	header.TID = o.thread
	d.inferArrays(o, header, copied.Object[:], func(address uint64) uint64 {
		var word [8]byte
		read(address, word[:])
		return binary.LittleEndian.Uint64(word[:])
	})
}

func (d *Decoder) objectWith(pid int, id trace.BufferID) (uobject uint64, _ *object) {
	if p := d.processes[pid]; p != nil {
		for uobject, o := range p.objects {
			if slices.ContainsFunc(o.rings, func(r *ring) bool { return r.buffer != nil && r.buffer.id == id }) {
				return uobject, o
			}
		}
	}
	return 0, nil
}
