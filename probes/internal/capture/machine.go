//nolint:revive // the interfaces of packages decode and code explain these methods
package capture

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"qtrace/probes/internal/cluster"
	"qtrace/probes/internal/code"
	"qtrace/probes/internal/decode"
	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/image"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/live"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// Machine stores the answers of a live machine in a [Run], or replays them.
type Machine struct {
	*Run
	live     live.Machine // nil in a replay
	position int          // how many records have been read
}

// Record returns a machine that captures all that passes through it.
func Record(machine live.Machine) *Machine {
	return &Machine{live: machine, Run: &Run{Arch: runtime.GOARCH, PageSize: kernel.PageSize, Answers: map[string][]answer{}}}
}

func (m *Machine) Drain(read func(kernel.Record)) {
	m.live.Drain(func(raw kernel.Record) {
		// The faults of a session's trial are no part of the run.
		if head := raw.Head(); head.Type == kernel.RecordFault && int(head.Pid) == os.Getpid() {
			read(raw)
			return
		}
		// A capture holds no memory of a stack, so it is of each record's own copy only.
		if raw.Head().Type == kernel.RecordChunk {
			return
		}
		raw = slices.Clone(raw)
		raw.Head().Flags %= uint16(kernel.HeadChunk)
		m.add(raw)
		m.position++
		read(raw)
	})
}

// cgroup stands for the real one, which is a fact of the machine that captured.
const cgroup = "/"

func (m *Machine) OwnCgroup() string { return cgroup }

func (m *Machine) Place(int, cluster.Place) cluster.Place { return cluster.Place{} }

func (m *Machine) Now() uint64 { return ask(m, "now", func() uint64 { return m.live.Now() }) }

func (m *Machine) Abilities() decode.Abilities {
	return ask(m, "abilities", func() decode.Abilities { return m.live.Abilities() })
}

func (m *Machine) DefaultHugePage() uint64 {
	return ask(m, "huge page", func() uint64 { return m.live.DefaultHugePage() })
}

func (m *Machine) Devices() []string {
	return ask(m, "devices", func() []string { return m.live.Devices() })
}

func (m *Machine) DeviceOf(special uint32) string {
	return ask(m, fmt.Sprint("device of ", special), func() string { return m.live.DeviceOf(special) })
}

func (m *Machine) SpecialOf(path string) uint32 {
	return ask(m, "special of "+path, func() uint32 { return m.live.SpecialOf(path) })
}

func (m *Machine) DeviceNode(name string) int {
	return ask(m, "node of "+name, func() int { return m.live.DeviceNode(name) })
}

func (m *Machine) Describe(raw *kernel.Object) decode.Description {
	return ask(m, fmt.Sprint("describe ", raw.Uobject, raw.Table), func() decode.Description { return m.live.Describe(raw) })
}

func (m *Machine) HasDriverTable(id driver.ID, kind driver.ObjectType) bool {
	return ask(m, fmt.Sprintf("table %d %d", id, kind), func() bool { return m.live.HasDriverTable(id, kind) })
}

func (m *Machine) Identify(pids []int, path string) (code.Identity, bool) {
	return ask2(m, "identify "+path, func() (code.Identity, bool) { return m.live.Identify(pids, path) })
}

func (m *Machine) Unwind(regs image.Registers, stack []byte, locate code.Locator, pcs []uint64) ([]uint64, bool) {
	sum := stack
	if m.live != nil {
		sum = digest(stack)
	}
	question, cut := fmt.Sprintf("unwind %x %x %x", regs.IP, regs.SP, sum), false
	pcs = append(pcs, ask(m, question, func() (walked []uint64) {
		walked, cut = m.live.Unwind(regs, stack, func(pc uint64) (code.Image, uint64) {
			found, offset := locate(pc)
			file, _ := found.(elfFile)
			return file.live, offset
		}, nil)
		return walked
	})...)
	return pcs, ask(m, question+" cut", func() bool { return cut })
}

// ShareStacks does nothing, so each record of a capture has a stack of its own.
func (*Machine) ShareStacks(*code.Files) {}

func (m *Machine) OpenImage(file decode.ImageFile) code.Image {
	f := elfFile{m: m, name: file.Path + ": "}
	if !ask(m, f.name+"open", func() bool { f.live = m.live.OpenImage(file); return f.live != nil }) {
		return nil
	}
	return f
}

func (m *Machine) Open(pid int) decode.Process {
	p := process{m: m, name: fmt.Sprint("process ", pid, ": ")}
	if !ask(m, p.name+"open", func() bool { p.live = m.live.Open(pid); return p.live != nil }) {
		return nil
	}
	return p
}

type elfFile struct {
	m    *Machine
	name string
	live code.Image
}

func (f elfFile) Function(offset uint64) (string, uint64, bool) {
	found, ok := ask2(f.m, fmt.Sprint(f.name, "function ", offset), func() (found pair[string, uint64], ok bool) {
		found.First, found.Second, ok = f.live.Function(offset)
		return found, ok
	})
	return found.First, found.Second, ok
}

func (f elfFile) Line(offset uint64) image.Line {
	return ask(f.m, fmt.Sprint(f.name, "line ", offset), func() image.Line { return f.live.Line(offset) })
}

func (f elfFile) HasCheapLines() bool {
	return ask(f.m, f.name+"cheap lines", func() bool { return f.live.HasCheapLines() })
}

func (f elfFile) TailCalls(start uint64) []uint64 {
	return ask(f.m, fmt.Sprint(f.name, "tail calls ", start), func() []uint64 { return f.live.TailCalls(start) })
}

func (f elfFile) Segments() []image.Segment {
	return ask(f.m, f.name+"segments", func() []image.Segment { return f.live.Segments() })
}

func (f elfFile) Entry() uint64 {
	return ask(f.m, f.name+"entry", func() uint64 { return f.live.Entry() })
}

func (f elfFile) Interpreter() string {
	return ask(f.m, f.name+"interpreter", func() string { return f.live.Interpreter() })
}

func (f elfFile) BuildID() string {
	return ask(f.m, f.name+"build id", func() string { return f.live.BuildID() })
}

func (f elfFile) CodeDigest() string {
	return ask(f.m, f.name+"digest", func() string { return f.live.CodeDigest() })
}

type process struct {
	m    *Machine
	name string
	live decode.Process
}

func (p process) Close() {
	if p.live != nil {
		p.live.Close()
	}
}

func (p process) MarkBuffer(address, bytes uint64) {
	if p.live != nil {
		p.live.MarkBuffer(address, bytes)
	}
}

func (p process) MarkProvider(address uint64) {
	if p.live != nil {
		p.live.MarkProvider(address)
	}
}

func (p process) ShareMarks(pid int) {
	if p.live != nil {
		p.live.ShareMarks(pid)
	}
}

func (p process) Names() (string, string) {
	return ask(p.m, p.name+"comm", func() string { comm, _ := p.live.Names(); return comm }), cgroup
}

func (p process) Inspect() (kernel.TaskFacts, error) {
	return askOrFail(p.m, p.name+"inspect", func() (kernel.TaskFacts, error) { return p.live.Inspect() })
}

func (p process) Usage() *trace.Usage {
	return ask(p.m, p.name+"usage", func() *trace.Usage { return p.live.Usage() })
}

func (p process) Mappings(mm uint64) ([]proc.Mapping, error) {
	return askOrFail(p.m, p.name+"mappings", func() ([]proc.Mapping, error) { return p.live.Mappings(mm) })
}

func (p process) Read(address uint64, buffer []byte) []byte {
	read := ask(p.m, fmt.Sprint(p.name, "read ", address, len(buffer)), func() []byte { return p.live.Read(address, buffer) })
	return buffer[:copy(buffer, read)]
}

// Residency asks about each range alone, since a replay may batch them in another way.
func (p process) Residency(ranges []trace.Range) (events []*trace.Residency) {
	for _, r := range ranges {
		one := ask(p.m, fmt.Sprint(p.name, "residency ", r), func() []*trace.Residency { return p.live.Residency([]trace.Range{r}) })
		if len(one) == 0 {
			return nil
		}
		events = append(events, one[0])
	}
	return events
}

func (p process) UverbsFiles() []decode.UverbsFile {
	return ask(p.m, p.name+"devices", func() []decode.UverbsFile { return p.live.UverbsFiles() })
}

func (p process) Objects(file kernel.UverbsFile) ([]kernel.Object, error) {
	return askOrFail(p.m, fmt.Sprint(p.name, "objects ", file.Address), func() ([]kernel.Object, error) { return p.live.Objects(file) })
}

func (p process) Object(uobject uint64, file kernel.UverbsFile) (kernel.Object, bool) {
	return ask2(p.m, fmt.Sprint(p.name, "object ", uobject), func() (kernel.Object, bool) { return p.live.Object(uobject, file) })
}

func (p process) ComparePin(umem uint64) *kernel.PinComparison {
	return ask(p.m, fmt.Sprint(p.name, "pin ", umem), func() *kernel.PinComparison { return p.live.ComparePin(umem) })
}

func (p process) MarkPinned(r trace.Range) bool {
	return ask(p.m, fmt.Sprint(p.name, "mark pinned ", r), func() bool { return p.live.MarkPinned(r) })
}

func (p process) SendFrames(r trace.Range) {
	if p.live != nil {
		p.live.SendFrames(r)
	}
}
