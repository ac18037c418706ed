package decode

import (
	"os"
	"slices"
	"syscall"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/image"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// mapProgram works out what the kernel mapped in an exec, which makes no mmap calls.
func (d *Decoder) mapProgram(p *process, r *kernel.Exec, executable *mappedFile) {
	const arguments = 2 << 20 // they lie above where the stack starts
	d.reserveStack(p, trace.Map{Header: d.header(&r.Head)}, r.StartStack+arguments)
	if executable == nil {
		return
	}
	program := d.files.Get(executable.Identity)
	program.Read(func() *os.File {
		return d.open(p, program.Identity, func(folder proc.Folder) *os.File { return folder.OpenExecutable(program.Inode) })
	})
	if program.Image == nil {
		return
	}
	// load_elf_binary makes start_code the lowest address of any executable segment.
	segments := program.Image.Segments()
	if first := slices.IndexFunc(segments, func(s image.Segment) bool { return s.Executable }); first >= 0 {
		d.mapImage(p, r, program, r.StartCode-segments[first].Address)
	}
	if linker := d.linker(p, program.Image.Interpreter()); linker != nil {
		d.mapImage(p, r, linker, r.Ip-linker.Image.Entry())
	}
}

// reserveStack names the room into which the main stack grows unseen. The kernel places no mapping within MIN_GAP of its top.
func (d *Decoder) reserveStack(p *process, event trace.Map, top uint64) {
	const room = 120 << 20
	if top > room {
		d.mapRange(p, event, pages(top-room, room), &code.Mapping{Name: stackName, Writable: true})
	}
}

// linker returns the dynamic linker at a path, or nil if it cannot be read.
func (d *Decoder) linker(p *process, path string) *code.File {
	if path == "" {
		return nil
	}
	opened := d.open(p, code.Identity{Path: path, Inode: proc.AnyInode}, nil)
	if opened == nil {
		return nil
	}
	var stat syscall.Stat_t
	_ = syscall.Fstat(int(opened.Fd()), &stat) // it has just passed the same call
	file := d.files.Get(code.Identity{Path: path, Device: uint32(stat.Dev), Inode: stat.Ino})
	if file.Image != nil {
		_ = opened.Close() // it was only read
	}
	if file.Read(func() *os.File { return opened }); file.Image == nil {
		return nil
	}
	return file
}

// mapImage maps a file's segments, each at its address plus bias.
func (d *Decoder) mapImage(p *process, r *kernel.Exec, file *code.File, bias uint64) {
	for _, s := range file.Image.Segments() {
		start := bias + s.Address
		stored, whole := pages(start, s.FileBytes), pages(start, s.MemoryBytes)
		event := trace.Map{Header: d.header(&r.Head), MapCount: int(r.MapCount)}
		// Only a segment with data of no fixed value is known to be writable.
		d.mapRange(p, event, stored, &code.Mapping{
			Name: file.Path, File: file, Base: start - s.Offset, Stored: true, Executable: s.Executable, Writable: s.MemoryBytes > s.FileBytes,
		})
		d.mapRange(p, event, trace.Range{Start: stored.End, End: whole.End}, &code.Mapping{Name: anonName, Writable: true})
	}
}
