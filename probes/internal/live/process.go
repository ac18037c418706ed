package live

import (
	"slices"

	"qtrace/probes/internal/decode"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// process is the folder of a live thread, which need not be the main one.
type process struct {
	folder proc.Folder
	kernel *kernel.Kernel
	pid    int
}

func (p process) task() kernel.Task { return kernel.Task(p.folder.FD) }

func (p process) Close()                                    { p.folder.Close() }
func (p process) Inspect() (kernel.TaskFacts, error)        { return p.kernel.Inspect(p.task()) }
func (p process) Read(address uint64, buffer []byte) []byte { return p.folder.Read(address, buffer) }
func (p process) MarkBuffer(address, bytes uint64)          { p.kernel.MarkBuffer(p.task(), address, bytes) }
func (p process) MarkProvider(address uint64)               { p.kernel.MarkProvider(p.task(), address) }

func (p process) MarkPinned(r trace.Range) bool { return p.kernel.MarkPinned(p.task(), r) }
func (p process) SendFrames(r trace.Range)      { p.kernel.SendFrames(p.task(), r) }

func (p process) ShareMarks(pid int) {
	if other, err := proc.OpenLive(pid); err == nil {
		p.kernel.ShareMarks(p.task(), kernel.Task(other.FD))
		other.Close()
	}
}

func (p process) Names() (comm, cgroup string) {
	main, err := proc.Open(p.pid)
	if err != nil {
		return p.folder.Comm(), p.folder.Cgroup()
	}
	defer main.Close()
	return main.Comm(), p.folder.Cgroup()
}

func (p process) Usage() *trace.Usage {
	usage := &trace.Usage{MemlockLimit: p.folder.MemlockLimit(), ForkSafe: p.folder.ForkSafe(), PeakBytes: p.folder.PeakBytes()}
	status, _ := p.folder.Status()
	facts, err := p.Inspect()
	if err != nil {
		return nil
	}
	usage.MapCount, usage.PinnedBytes = int(facts.MapCount), status.PinnedBytes
	return usage
}

func (p process) UverbsFiles() (files []decode.UverbsFile) {
	for file := range p.kernel.UverbsFiles(p.task()) {
		if !slices.ContainsFunc(files, func(known decode.UverbsFile) bool { return known.UverbsFile == file }) {
			files = append(files, decode.UverbsFile{UverbsFile: file, Driver: p.kernel.Driver(file)})
		}
	}
	return files
}

func (p process) Objects(file kernel.UverbsFile) ([]kernel.Object, error) {
	return p.kernel.Objects(p.task(), file)
}

func (p process) Object(uobject uint64, file kernel.UverbsFile) (kernel.Object, bool) {
	return p.kernel.Describe(p.task(), uobject, file)
}

func (p process) Residency(ranges []trace.Range) []*trace.Residency {
	before, err := p.Inspect()
	if err != nil {
		return nil
	}
	events, table := make([]*trace.Residency, len(ranges)), p.kernel.PageTable(before.Pgd)
	for i, r := range ranges {
		events[i] = residency(p.folder, table, r)
	}
	// An exit or an exec takes the pages away before its record comes.
	if after, err := p.Inspect(); err != nil || after.Pgd != before.Pgd {
		return nil
	}
	return events
}

func (p process) ComparePin(umem uint64) *kernel.PinComparison {
	before, err := p.Inspect()
	if err != nil {
		return nil
	}
	comparison := p.kernel.ComparePin(umem, before.Pgd)
	if after, err := p.Inspect(); err != nil || after.Pgd != before.Pgd {
		return nil
	}
	return comparison
}

func residency(folder proc.Folder, table *kernel.PageTable, r trace.Range) *trace.Residency {
	event := &trace.Residency{Pages: r.Bytes() / kernel.PageSize, Node: -1}
	event.Cold = event.Pages
	table.Walk(r, func(part trace.Range, entry kernel.Entry, huge bool) {
		count := part.Bytes() / kernel.PageSize
		switch entry.State() {
		case kernel.PageAbsent, kernel.PageSwapped, kernel.PageZero:
			return
		case kernel.PageWritable:
			event.Cold -= count
		case kernel.PageHinting, kernel.PageReadOnly:
		}
		if event.Resident == 0 {
			event.Node = folder.Node(part.Start)
		}
		event.Resident += count
		if huge {
			event.Huge += count
		}
	})
	return event
}

// Mappings reads smaps, which can stall a large process, only if the kernel's tree cannot be read.
func (p process) Mappings(mm uint64) ([]proc.Mapping, error) {
	if vmas := p.kernel.VMAs(mm); vmas != nil {
		listed, err := p.folder.Mappings()
		if mappings, ok := fillIn(listed, vmas); ok {
			return mappings, err
		}
	}
	return p.folder.MappingsInFull()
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
			mappings = append(mappings, m) // the hooks report its munmap
		}
		for _, vma := range pieces {
			piece := m
			piece.Range, piece.Offset = vma.Range, m.Offset+vma.Start-m.Start
			piece.DontFork, piece.WipeOnFork, piece.HugePage = vma.DontFork, vma.WipeOnFork, vma.HugePage
			mappings = append(mappings, piece)
		}
	}
	// Many that are gone mean a tree of a layout that is not known.
	return mappings, gone <= len(listed)/4
}
