package decode

import (
	"slices"
	"strings"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() {
	register(kernel.RecordFile, (*Decoder).onFile)
}

// The names of mappings that have no file.
const (
	anonName  = "[anon]"
	heapName  = "[heap]"
	stackName = "[stack]"
)

// mappedFile is the file behind a mapping.
type mappedFile struct {
	code.Identity
	file       *code.File // held so that its generation is not forgotten before it is mapped
	generation uint32
	hugePage   uint64
	special    uint32 // the number of a device node
	// Only the hook on ib_uverbs_mmap sets these.
	uverbs, dontCopy bool
	driver           driver.ID
}

func (d *Decoder) onFile(record kernel.Record) {
	r := kernel.As[kernel.File](record)
	identity := code.Identity{Path: r.Path.Path(), Device: r.Device, Inode: r.Inode}
	d.process(&r.Head).call(int(r.Head.Tid)).file = &mappedFile{
		Identity: identity, file: d.files.Renew(identity, r.Generation), generation: r.Generation,
		hugePage: r.HugePage, special: r.Special, uverbs: r.IsUverbs, dontCopy: r.DontCopy, driver: driver.ID(r.Driver),
	}
}

// memoryOnly are the starts of the paths of files that stand for fresh memory.
var memoryOnly = []string{"/memfd:", "/dev/zero", "/dev/shm/", "/SYSV", "/anon_hugepage"}

// fileMapping completes a mapping of a file, of which offset lies at the start of r.
func (d *Decoder) fileMapping(p *process, m *code.Mapping, r trace.Range, offset uint64, file code.Identity) {
	m.Name = file.Path
	m.Stored = m.HugePage == 0 && !slices.ContainsFunc(memoryOnly, func(start string) bool { return strings.HasPrefix(file.Path, start) })
	m.Base = r.Start - offset
	if m.Shared {
		m.Memory = memoryOf(file)
		return
	}
	m.File = d.files.Get(file)
	if m.Executable {
		d.readImage(p, m.File, ImageFile{Mapping: r})
	}
}

// readImage makes a file known as code. If it cannot be read, its frames show as file+offset.
func (d *Decoder) readImage(p *process, file *code.File, where ImageFile) {
	if file.Image == nil {
		where.Identity, where.PIDs = file.Identity, d.ancestry(p)
		file.Image = d.machine.OpenImage(where)
	}
}

// ancestry lists a process and its nearest ancestors. If it has ended, one of them probably has the same root.
func (d *Decoder) ancestry(p *process) []int {
	const maxAncestors = 4
	pids := []int{p.pid}
	for ancestor := p; ancestor != nil && len(pids) <= maxAncestors; ancestor = d.processes[ancestor.parent] {
		pids = append(pids, ancestor.parent)
	}
	return pids
}

// useLibrary emits the event for libibverbs or a provider, once for each program.
func (d *Decoder) useLibrary(p *process, header trace.Header, file *code.File, provider bool) {
	if slices.Contains(p.libraries, file) {
		return
	}
	p.libraries = append(p.libraries, file)
	event := &trace.Library{Header: header, Path: file.Path, Provider: provider}
	if file.Image != nil {
		if event.BuildID = file.Image.BuildID(); event.BuildID == "" {
			event.BuildID = file.Image.CodeDigest()
		}
	}
	d.emit(event)
}
