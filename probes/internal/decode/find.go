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

// Find takes in a process that ran before the trace: its mappings, advice,
// objects and announcements. The hooks must be on it already, if they are
// going to be; what they say of the same things afterwards changes nothing.
func (d *Decoder) Find(folder proc.Folder, status proc.Status) {
	comm := folder.Comm()
	if main, err := proc.Open(status.PID); err == nil {
		comm = main.Comm()
		main.Close()
	}
	p := d.add(&trace.Process{
		Header: d.Now(status.PID), Parent: status.Parent, Comm: comm, Cgroup: folder.Cgroup(), Origin: trace.OriginFound,
	}, d.files.NewSpace())
	facts, err := d.kernel.Inspect(kernel.Task(folder.FD))
	if err != nil {
		return
	}
	if facts.Is32Bit {
		d.unsupported(p)
	}
	mappings, err := d.mappings(folder, facts.Mm)
	if errors.Is(err, fs.ErrPermission) {
		d.Incomplete(fmt.Sprintf("the mappings of process %d cannot be read; run as root, or grant CAP_SYS_PTRACE", p.pid))
	}
	for _, mapping := range mappings {
		d.findMapping(p, mapping, int(facts.MapCount))
	}
	for _, mapping := range mappings {
		if mapping.Name == RegistryName && mapping.Offset == 0 {
			d.findAnnouncements(p, folder, mapping.Range)
		}
	}
	d.findObjects(p, folder, facts.Mm, mappings)
	d.usage(p)
}

// mappings reads smaps, which can stall a large process, only if the kernel's tree cannot be read.
func (d *Decoder) mappings(folder proc.Folder, mm uint64) ([]proc.Mapping, error) {
	if vmas := d.kernel.VMAs(mm); vmas != nil {
		listed, err := folder.Mappings()
		if mappings, ok := fillIn(listed, vmas); ok {
			return mappings, err
		}
	}
	return folder.MappingsInFull()
}

// fillIn adds what only the tree knows, and reports whether it had an answer for every mapping.
func fillIn(listed []proc.Mapping, vmas *kernel.VMAs) (mappings []proc.Mapping, ok bool) {
	gone := 0
	for _, m := range listed {
		pieces, ok := vmas.Within(m.Range)
		if !ok {
			return nil, false
		}
		if len(pieces) == 0 {
			gone++
			mappings = append(mappings, m) // the hooks tell of its end
		}
		for _, vma := range pieces {
			piece := m
			piece.Range, piece.Offset = vma.Range, m.Offset+vma.Start-m.Start
			piece.DontFork, piece.HugePage = vma.DontFork, vma.HugePage
			mappings = append(mappings, piece)
		}
	}
	// Many that are gone mean a tree of a layout that is not known.
	return mappings, gone <= len(listed)/4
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
	d.mapRange(p, trace.Map{Header: d.Now(p.pid), DontFork: found.DontFork, Found: true, MapCount: mapCount}, found.Range, m)
}

// Rescan looks for the objects that traced processes made while the RDMA core was not hooked.
func (d *Decoder) Rescan() {
	for _, pid := range d.Processes() {
		folder, err := proc.OpenLive(pid)
		if err != nil {
			continue
		}
		p := d.processes[pid]
		known := len(p.objects)
		if facts, err := d.kernel.Inspect(kernel.Task(folder.FD)); err == nil {
			d.findObjects(p, folder, facts.Mm, nil)
		}
		if len(p.objects) > known {
			d.Incomplete(fmt.Sprintf("process %d made queues before the RDMA modules could be hooked", pid))
		}
		folder.Close()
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

func (d *Decoder) findObjects(p *process, folder proc.Folder, mm uint64, mappings []proc.Mapping) {
	task := kernel.Task(folder.FD)
	drivers := map[uint32]driver.ID{}
	var files []kernel.UverbsFile
	for file := range d.kernel.UverbsFiles(task) {
		if !slices.Contains(files, file) {
			files = append(files, file)
			drivers[file.Special] = d.kernel.Driver(file)
		}
	}
	if len(files) == 0 {
		return
	}
	p.usesRDMA = true
	mappings = slices.DeleteFunc(mappings, func(m proc.Mapping) bool { return !proc.IsUverbs(m.Name) })
	specials := map[string]uint32{}
	keyOf := func(m proc.Mapping) mappingKey {
		if _, ok := specials[m.Name]; !ok {
			specials[m.Name] = proc.SpecialOf(m.Name)
		}
		return mappingKey{specials[m.Name], m.Offset}
	}
	for _, file := range files {
		d.findInFile(p, folder, mm, file)
	}
	for _, m := range mappings {
		key := keyOf(m)
		d.kernel.MarkBuffer(task, m.Start, m.Bytes())
		d.nameDeviceMapping(p, trace.Buffer{Header: d.Now(p.pid), Range: m.Range, Found: true}, key, drivers[key.special])
	}
}

func (d *Decoder) findInFile(p *process, folder proc.Folder, mm uint64, file kernel.UverbsFile) {
	device := d.deviceAt(file.Special)
	d.checkSight(device)
	if !d.kernel.CanWalk() {
		d.Incomplete(fmt.Sprintf("the queues that exist on %s cannot be read without the BTF of ib_core and ib_uverbs; see --btf", device))
		return
	}
	objects, err := d.kernel.Objects(kernel.Task(folder.FD), file)
	if err != nil {
		d.Incomplete(fmt.Sprintf("process %d on %s: %v", p.pid, device, err))
	}
	strays := map[*ring]uint64{} // with the user handles of their objects
	for i := range objects {
		raw := &objects[i]
		table := d.kernel.Table(raw)
		// A child shares its parent's devices, and with them a view of objects that are not its own.
		if table == nil || d.objects[raw.Uobject] != nil {
			continue
		}
		if owner := table.Describe(raw.Values[:]).Owner; owner != 0 && owner != mm {
			continue
		}
		o := d.commit(p, raw, d.Now(p.pid), nil, true)
		if raw.UserHandle != 0 && o.Object.Object != trace.ObjectMR && raw.Type < uint32(driver.TypeDCAChunk) {
			d.findProvider(o, folder, raw.UserHandle)
		}
		for _, r := range o.rings {
			if r.Join == driver.ByKey && r.buffer == nil {
				strays[r] = raw.UserHandle
			}
		}
	}
	for _, r := range slices.SortedFunc(maps.Keys(strays), func(a, b *ring) int { return cmp.Compare(a.object.Number, b.object.Number) }) {
		d.settleIn(r, p.holderByPointer(r.object, folder, strays[r]), d.Now(p.pid))
	}
}

// holderByPointer returns the registration that starts where the provider's struct for
// an object points, or nil. A resize leaves mthca's CQ with the key of its old ring.
func (p *process) holderByPointer(o *object, folder proc.Folder, userHandle uint64) *buffer {
	const reach = 192 // past the ibv_cq, and the struct mthca_buf that follows it
	for word := range slices.Chunk(folder.Read(userHandle, make([]byte, reach)), 8) {
		for _, mr := range p.objects {
			b := mr.memory()
			if len(word) == 8 && mr.Object.Object == trace.ObjectMR && mr.file == o.file && b != nil && b.Start == binary.LittleEndian.Uint64(word) {
				return b
			}
		}
	}
	return nil
}
