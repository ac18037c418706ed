// Package live answers the questions of package decode from the running kernel, /proc and /sys.
package live

import (
	"cmp"
	"encoding/binary"
	"os"

	"qtrace/probes/internal/cluster"
	"qtrace/probes/internal/code"
	"qtrace/probes/internal/decode"
	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/image"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
)

// Machine is the records of this machine, and the answers about it.
type Machine interface {
	decode.Machine
	// Drain is [kernel.Ring.Drain].
	Drain(read func(kernel.Record))
}

// New returns the machine that k is loaded on.
func New(k *kernel.Kernel) Machine { return machine{k, cluster.NewNamer()} }

type machine struct {
	kernel *kernel.Kernel
	namer  *cluster.Namer
}

func (m machine) Drain(read func(kernel.Record)) { m.kernel.Ring.Drain(read) }
func (m machine) Now() uint64                    { return m.kernel.Now() }
func (machine) DefaultHugePage() uint64          { return proc.DefaultHugePage() }
func (machine) Devices() []string                { return proc.Devices() }
func (machine) DeviceOf(special uint32) string   { return proc.DeviceOf(special) }
func (machine) SpecialOf(path string) uint32     { return proc.SpecialOf(path) }
func (machine) DeviceNode(name string) int       { return proc.DeviceNode(name) }

func (m machine) Abilities() decode.Abilities {
	return decode.Abilities{PageTables: m.kernel.CanWalkPages(), Objects: m.kernel.CanWalkObjects(), DeviceFaults: m.kernel.SeesDeviceFaults()}
}

func (machine) OwnCgroup() string {
	self, err := proc.Open(os.Getpid())
	if err != nil {
		return ""
	}
	defer self.Close()
	return self.Cgroup()
}

func (m machine) Place(pid int, last cluster.Place) cluster.Place {
	return m.namer.Place(cmp.Or(pid, os.Getpid()), last)
}

func (m machine) Describe(raw *kernel.Object) decode.Description {
	table := m.kernel.Table(raw)
	if table == nil {
		return decode.Description{}
	}
	return decode.Description{Object: table.Describe(raw.Values[:]), HasTable: true, DriverTable: table.Driver != driver.Any}
}

func (m machine) HasDriverTable(id driver.ID, kind driver.ObjectType) bool {
	table := m.kernel.TableFor(id, kind)
	return table != nil && table.Driver != driver.Any
}

func (m machine) Open(pid int) decode.Process {
	folder, err := proc.OpenLive(pid)
	if err != nil {
		return nil
	}
	return process{folder, m.kernel, pid}
}

func locator(locate code.Locator) image.Locator {
	return func(pc uint64) (*image.Image, uint64) {
		found, offset := locate(pc)
		img, _ := found.(*image.Image)
		return img, offset
	}
}

func (machine) Unwind(regs image.Registers, stack []byte, locate code.Locator, pcs []uint64) ([]uint64, bool) {
	return image.Unwind(regs, stack, locator(locate), pcs)
}

func (m machine) ShareStacks(files *code.Files) {
	files.ShareStacks(m.kernel.KnownTable(), prove, m.Now)
}

func prove(regs image.Registers, stack []byte, locate code.Locator) (kernel.Proof, bool) {
	const wordBytes = 8
	basis := image.BasisOf(regs, stack, locator(locate))
	proof := kernel.Proof{UsesFP: basis.FP, UsesLR: basis.LR}
	for _, offset := range basis.Offsets {
		if offset >= uint64(len(stack)) || offset+wordBytes > uint64(len(stack)) {
			return proof, false
		}
		proof.Words = append(proof.Words, kernel.StackWord{Offset: offset, Value: binary.LittleEndian.Uint64(stack[offset:])})
	}
	return proof, true
}
