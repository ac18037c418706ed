package decode

import (
	"os"
	"slices"
	"strings"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// The names of mappings that have no file.
const (
	anonName  = "[anon]"
	heapName  = "[heap]"
	stackName = "[stack]"
)

// mappedFile is the file behind a mapping.
type mappedFile struct {
	code.Identity
	hugePage uint64
	special  uint32 // the number of a device node
	// Only the hook on ib_uverbs_mmap sets these.
	uverbs, dontCopy bool
	driver           driver.ID
}

func (d *Decoder) onFile(r *kernel.File) {
	d.process(&r.Head).call(int(r.Head.Tid)).file = &mappedFile{
		Identity: code.Identity{Path: r.Path.Path(), Device: r.Device, Inode: r.Inode},
		hugePage: r.HugePage, special: r.Special, uverbs: r.IsUverbs, dontCopy: r.DontCopy, driver: driver.ID(r.Driver),
	}
}

// memoryOnly are the starts of the paths of files that stand for fresh memory.
var memoryOnly = []string{"/memfd:", "/dev/zero", "/dev/shm/", "/SYSV", "/anon_hugepage"}

// fileMapping completes a mapping of a file, of which offset lies at the start of r.
func (d *Decoder) fileMapping(p *process, m *code.Mapping, r trace.Range, offset uint64, file code.Identity) {
	m.Name = file.Path
	m.Stored = m.HugePage == 0 && !slices.ContainsFunc(memoryOnly, func(start string) bool { return strings.HasPrefix(file.Path, start) })
	if m.Shared {
		return
	}
	m.File, m.Base = d.files.Get(file), r.Start-offset
	if m.Executable {
		m.File.Read(func() *os.File {
			return d.open(p, file, func(folder proc.Folder) *os.File { return folder.OpenMapped(r, file.Inode) })
		})
	}
}

// open finds a process's file: directly, or by its path from the root of the
// process, of the nearest ancestor that still lives, or of the tracer.
func (d *Decoder) open(p *process, file code.Identity, directly func(proc.Folder) *os.File) *os.File {
	const mostAncestors = 4
	pids := []int{p.pid}
	for ancestor := p; ancestor != nil && len(pids) <= mostAncestors; ancestor = d.processes[ancestor.parent] {
		pids = append(pids, ancestor.parent)
	}
	for _, pid := range append(pids, os.Getpid()) {
		folder, err := proc.OpenLive(pid)
		if err != nil {
			continue
		}
		var opened *os.File
		if pid == p.pid && directly != nil {
			opened = directly(folder)
		}
		if opened == nil {
			opened = folder.OpenInRoot(file.Path, file.Inode)
		}
		folder.Close()
		if opened != nil {
			return opened
		}
	}
	return nil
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
