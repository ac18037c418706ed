package decode

import (
	"slices"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/image"
	"qtrace/probes/internal/kernel"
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
	d.readImage(p, program, ImageFile{Executable: true})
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
	identity, ok := d.machine.Identify(d.ancestry(p), path)
	if !ok {
		return nil
	}
	file := d.files.Get(identity)
	if d.readImage(p, file, ImageFile{}); file.Image == nil {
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
		// Only a segment with a .bss part is known to be writable.
		d.mapRange(p, event, stored, &code.Mapping{
			Name: file.Path, File: file, Base: start - s.Offset, Stored: true, Executable: s.Executable, Writable: s.MemoryBytes > s.FileBytes,
		})
		d.mapRange(p, event, trace.Range{Start: stored.End, End: whole.End}, &code.Mapping{Name: anonName, Writable: true})
	}
}
