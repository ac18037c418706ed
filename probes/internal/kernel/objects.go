package kernel

import (
	"errors"
	"slices"

	"qtrace/probes/internal/driver"
)

// ErrListChanging says that objects came and went too fast for a whole list of them to be read.
var ErrListChanging = errors.New("its list of RDMA objects kept changing")

func pathOf(p driver.Path) bpfPath {
	return bpfPath{Offsets: p.Offsets, Steps: p.Steps, Size: p.Size, IndexField: p.IndexField, IndexShift: p.IndexShift, IndexStride: p.IndexStride}
}

// SetTables tells the walker how to read objects. A table never changes its
// index, since the ring may still hold records that were read by it.
func (k *Kernel) SetTables(core driver.Core, tables []*driver.Table) {
	k.core = core
	k.shared.Core = bpfCore{
		Type: pathOf(core.Type), Object: pathOf(core.Object), UserHandle: pathOf(core.UserHandle),
		Handle: pathOf(core.Handle), File: pathOf(core.File), Device: pathOf(core.Device), Driver: pathOf(core.DriverID),
		FileDriver: pathOf(core.FileDriverID), AttrsFile: pathOf(core.AttrsFile), AttrsRequest: pathOf(core.AttrsRequest),
		UmemAddress: pathOf(core.UmemAddress), UmemLength: pathOf(core.UmemLength),
		DeviceName: core.DeviceName, FileIdr: core.FileIDR,
	}
	k.shared.Core.Odp, k.shared.Core.Limits = onDemandPathsOf(&core.OnDemand), limitPathsOf(&core)
	rows := k.shared.TableOf
	clear(rows[:])
	for _, table := range tables {
		index, column := k.addTable(table), columnOf(table.Type)
		for id := range rows {
			if driver.ID(id) == table.Driver || table.Driver == driver.Any && rows[id][column] == 0 {
				rows[id][column] = index
			}
		}
	}
	k.shared.TableOf = rows
}

// columnOf mirrors table_of in bpf/walker.h.
func columnOf(kind driver.ObjectType) int {
	const common = 16
	if kind >= driver.FirstDriverType {
		return int(kind - driver.FirstDriverType + common)
	}
	return int(kind)
}

// addTable returns 0 if there is no room, and such objects then count as having no table.
func (k *Kernel) addTable(table *driver.Table) uint8 {
	index := slices.IndexFunc(k.tables, func(t *driver.Table) bool {
		return t != nil && t.Driver == table.Driver && t.Type == table.Type && slices.Equal(t.Paths, table.Paths)
	})
	if index >= 0 || len(k.tables) == len(k.shared.Tables) {
		return uint8(max(index, 0))
	}
	shared := &k.shared.Tables[len(k.tables)]
	shared.PathCount, shared.RangeCount = uint8(len(table.Paths)), uint8(len(table.Ranges))
	for i, path := range table.Paths {
		shared.Paths[i] = pathOf(path)
	}
	for i, pair := range table.Ranges {
		shared.Ranges[i] = bpfRange{Address: pair[0], Length: pair[1]}
	}
	k.tables = append(k.tables, table)
	return uint8(len(k.tables) - 1)
}

// Table returns the table by which an object was read, or nil.
func (k *Kernel) Table(object *Object) *driver.Table { return k.tables[object.Table] }

// TableFor returns the table by which such an object would be read now, or nil.
func (k *Kernel) TableFor(id driver.ID, kind driver.ObjectType) *driver.Table {
	rows := &k.shared.TableOf
	if int(id) >= len(rows) || columnOf(kind) >= len(rows[id]) {
		return nil
	}
	return k.tables[rows[id][columnOf(kind)]]
}

// follow mirrors follow in bpf/walker.h, for paths with no index.
func (k *Kernel) follow(pointer uint64, path driver.Path) uint64 {
	if path.Steps == 0 {
		return 0
	}
	for _, offset := range path.Offsets[:path.Steps-1] {
		if pointer = k.peekNumber(pointer+uint64(offset), 8); pointer == 0 {
			return 0
		}
	}
	return k.peekNumber(pointer+uint64(path.Offsets[path.Steps-1]), uint64(path.Size))
}

// Driver returns the driver behind an open device, or [driver.Any] if that cannot be read.
func (k *Kernel) Driver(file UverbsFile) driver.ID {
	return driver.ID(k.follow(file.Address, k.core.FileDriverID))
}

// CanWalkObjects reports whether the core's types are known well enough for [Kernel.Objects].
func (k *Kernel) CanWalkObjects() bool {
	return k.core.FileObjects != 0 && k.core.ObjectList != 0 && k.core.Type.Steps != 0 && k.core.File.Steps != 0
}

// Objects reads the objects of an open device, oldest first, and marks their
// memory for the task's process.
func (k *Kernel) Objects(task Task, file UverbsFile) ([]Object, error) {
	uobjects, err := k.uobjects(file.Address)
	var objects []Object
	for _, uobject := range uobjects {
		if object, ok := k.Describe(task, uobject, file); ok {
			objects = append(objects, object)
		}
	}
	return objects, err
}

// Describe reads one object as [Kernel.Objects] does, and reports whether it still belongs to the device.
func (k *Kernel) Describe(task Task, uobject uint64, file UverbsFile) (Object, bool) {
	live := k.command(CommandDescribe, uint64(task), uobject, 0) == OutcomeDone
	k.shared.Object.Special = file.Special
	return k.shared.Object, live && k.shared.Object.File == file.Address
}

// uobjects walks the list without its lock. New entries go in at the front, so
// it goes from the back, and when an entry is taken from under it, it goes on
// from the last one that is still linked.
func (k *Kernel) uobjects(file uint64) ([]uint64, error) {
	const next, previous, maxSteps, maxRetries = 0, 8, 4 << 20, 1000
	head, link := file+uint64(k.core.FileObjects), uint64(k.core.ObjectList)
	var found []uint64
	for steps, retries := 0, 0; steps < maxSteps && retries < maxRetries; steps++ {
		at := head
		if len(found) > 0 {
			at = found[len(found)-1] + link
		}
		entry := k.peekNumber(at+previous, 8)
		linked := entry != 0 && k.peekNumber(entry+next, 8) == at
		switch {
		case linked && entry == head:
			return found, nil
		case linked && entry != at && k.follow(entry-link, k.core.File) == file:
			found = append(found, entry-link)
		default:
			found = found[:max(len(found)-1, 0)]
			retries++
		}
	}
	return found, ErrListChanging
}
