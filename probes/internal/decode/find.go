package decode

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// Find adds a process that ran before the trace: its mappings, advice,
// objects and announcements. The hooks must be on it already, if they are
// going to be; what they notice of the same things afterwards changes nothing.
func (d *Decoder) Find(pid, parent int) {
	defer d.noticesAbout(pid)()
	event := &trace.Process{Header: d.Now(pid), Parent: parent, Origin: trace.OriginFound}
	live := d.machine.Open(pid)
	if live == nil {
		d.add(event, d.emptyProgram())
		return
	}
	defer live.Close()
	event.Comm, event.Cgroup = live.Names()
	facts, err := live.Inspect()
	if err != nil {
		d.add(event, d.emptyProgram())
		return
	}
	if other := d.userOf(facts.Mm); other != nil && other.pid != pid {
		event.Shares = other.pid
		d.findSharer(d.add(event, other.program), live, facts.Mm)
		return
	}
	p := d.add(event, d.emptyProgram())
	p.mm = facts.Mm
	if facts.Is32Bit {
		d.report32Bit(p)
	}
	mappings, err := live.Mappings(facts.Mm)
	if errors.Is(err, fs.ErrPermission) {
		d.Incomplete(fmt.Sprintf("the mappings of process %d cannot be read; run as root, or grant CAP_SYS_PTRACE", p.pid))
	}
	for _, mapping := range mappings {
		d.findMapping(p, mapping, int(facts.MapCount))
	}
	for _, mapping := range mappings {
		if mapping.Name == RegistryName && mapping.Offset == 0 {
			d.findAnnouncements(p, live, mapping.Range, mappings)
		}
	}
	d.findObjects(p, live, facts.Mm, mappings)
	d.usage(p)
}

// findSharer takes in a process whose address space is known already. It may have devices of its own open.
func (d *Decoder) findSharer(p *process, live Process, mm uint64) {
	live.ShareMarks(p.users[0].pid)
	d.findObjects(p, live, mm, nil)
	d.usage(p)
}

func (d *Decoder) findMapping(p *process, found proc.Mapping, mapCount int) {
	m := &code.Mapping{Name: anonName, Writable: found.Writable, Executable: found.Executable, Shared: found.Shared, HugePage: found.HugePage}
	switch {
	case strings.HasPrefix(found.Name, "/"):
		d.fileMapping(p, m, found.Range, found.Offset, code.Identity{Path: found.Name, Device: found.Device, Inode: found.Inode})
	case found.Name != "":
		m.Name = found.Name
	}
	if m.Name == stackName {
		d.reserveStack(p, trace.Map{Header: d.Now(p.pid), Found: true}, found.End)
	}
	d.mapRange(p, trace.Map{Header: d.Now(p.pid), DontFork: found.DontFork, WipeOnFork: found.WipeOnFork, Found: true, MapCount: mapCount}, found.Range, m)
}

// Rescan looks for the objects that traced processes made while the RDMA core was not hooked.
func (d *Decoder) Rescan() {
	for _, pid := range d.Processes() {
		live := d.machine.Open(pid)
		if live == nil {
			continue
		}
		p := d.processes[pid]
		known := len(p.objects)
		if facts, err := live.Inspect(); err == nil {
			d.findObjects(p, live, facts.Mm, nil)
		}
		if len(p.objects) > known {
			d.Incomplete(fmt.Sprintf("process %d made queues before the RDMA modules could be hooked", pid))
		}
		live.Close()
	}
}

// HasBuffers reports whether a process has a live queue or registration.
func (d *Decoder) HasBuffers(pid int) (has bool) {
	if p := d.processes[pid]; p != nil {
		p.buffers.Ascend(func(b *buffer) bool {
			has = !b.mappingOnly || b.backing != trace.BackingMapped
			return !has
		})
	}
	return has
}

func (d *Decoder) findObjects(p *process, live Process, mm uint64, mappings []proc.Mapping) {
	files := live.UverbsFiles()
	if len(files) == 0 {
		return
	}
	p.usesRDMA = true
	mappings = slices.DeleteFunc(mappings, func(m proc.Mapping) bool { return !proc.IsUverbs(m.Name) })
	specials := map[string]uint32{}
	keyOf := func(m proc.Mapping) mappingKey {
		if _, ok := specials[m.Name]; !ok {
			specials[m.Name] = d.machine.SpecialOf(m.Name)
		}
		return mappingKey{specials[m.Name], m.Offset}
	}
	drivers := map[uint32]driver.ID{}
	for _, file := range files {
		drivers[file.Special] = file.Driver
		d.findInFile(p, live, mm, file.UverbsFile)
	}
	for _, m := range mappings {
		key := keyOf(m)
		live.MarkBuffer(m.Start, m.Bytes())
		d.nameDeviceMapping(p, trace.Buffer{Header: d.Now(p.pid), Range: m.Range, Found: true}, key, drivers[key.special])
	}
}

func (d *Decoder) findInFile(p *process, live Process, mm uint64, file kernel.UverbsFile) {
	device := d.deviceAt(file.Special)
	d.reportMissingRDMA(device)
	if !d.machine.Abilities().Objects {
		d.Incomplete(fmt.Sprintf("the queues that exist on %s cannot be read without the BTF of ib_core and ib_uverbs; see --btf", device))
		return
	}
	objects, err := live.Objects(file)
	if err != nil {
		d.Incomplete(fmt.Sprintf("process %d on %s: %v", p.pid, device, err))
	}
	unplaced := map[*ring]uint64{} // with the user handles of their objects
	for i := range objects {
		raw := &objects[i]
		description := d.machine.Describe(raw)
		// An object of the driver's own, such as a DEVX umem, may be all that pins memory there.
		if id := driver.ID(raw.Driver); !description.HasTable && raw.Type >= uint32(driver.FirstDriverType) && !d.machine.HasDriverTable(id, driver.TypeMR) {
			d.reportNoTable(&object{driver: id, device: device})
		}
		// A child shares its parent's devices, and with them a view of objects that are not its own.
		if !description.HasTable || d.objects[raw.Uobject] != nil {
			continue
		}
		if owner := description.Owner; owner != 0 && owner != mm {
			continue
		}
		o := d.commit(p, raw, d.Now(p.pid), nil, true)
		d.hold(o, raw, d.Now(p.pid), nil)
		if raw.UserHandle != 0 && o.Object.Object != trace.ObjectMR && raw.Type < uint32(driver.FirstDriverType) {
			d.findProvider(o, live, raw.UserHandle)
		}
		for _, r := range o.rings {
			if r.Join == driver.ByKey && r.buffer == nil {
				unplaced[r] = raw.UserHandle
			}
		}
	}
	for _, r := range slices.SortedFunc(maps.Keys(unplaced), func(a, b *ring) int { return cmp.Compare(a.object.Number, b.object.Number) }) {
		d.nameRing(r, p.holderByPointer(r.object, live, unplaced[r]), d.Now(p.pid))
	}
}

// holderByPointer returns the registration that starts where the provider's struct for
// an object points, or nil. A resize leaves a CQ that joins ByKey with the key of its old ring.
func (p *process) holderByPointer(o *object, live Process, userHandle uint64) *buffer {
	const reach = 192 // past the ibv_cq, and the description of its buffer that follows it
	for word := range slices.Chunk(live.Read(userHandle, make([]byte, reach)), 8) {
		for _, mr := range p.objects {
			b := mr.memory()
			if len(word) == 8 && mr.Object.Object == trace.ObjectMR && mr.file == o.file && b != nil && b.Start == binary.LittleEndian.Uint64(word) {
				return b
			}
		}
	}
	return nil
}
