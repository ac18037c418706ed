// Package image reads the ELF files of a traced process: it names functions
// and their lines, and unwinds stacks.
//
// The files are untrusted and the reader is root. So every read has a limit,
// as has all that is decompressed, and nothing is mapped, since truncating a mapped
// file raises SIGBUS. A damaged table counts as a missing one.
//
// Code positions are file offsets, which a mapping gives without a load bias.
// An Image is for one goroutine at a time.
package image

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
)

const (
	maxProgramHeaders = 256
	maxSections       = 4096
	maxNoteBytes      = 16 << 10
	maxNameBytes      = 4096
	// maxCached bounds each per-offset cache, which starts afresh when full.
	maxCached = 1 << 14
)

// Segment is a PT_LOAD entry.
type Segment struct {
	Address, Offset        uint64
	FileBytes, MemoryBytes uint64
	Executable             bool
}

// Image is an open executable or shared library.
type Image struct {
	file     *source
	closer   io.Closer
	header   elf.Header64
	programs []elf.Prog64
	segments []Segment
	arm64    bool

	sections   func() []section
	frames     func() *frameIndex
	symbols    func() []symbol
	goTable    func() *goTable
	buildID    func() string
	dwarf      func() *dwarfFile
	dwarfBytes func() uint64

	// Where the names are looked for that the file itself lacks. Either may be nil.
	debug *Image
	mini  func() *Image

	// recent stands before rules, since a map look-up is most of the cost of a frame.
	recent    [1 << recentLog2]recentRule
	rules     map[uint64]rule
	functions map[uint64]function
	lines     map[uint64]Line // by address
}

// Open reads the headers of f, a 64-bit ELF file for x86-64 or arm64. It takes
// f over, and closes it on failure too. All else is read on first use.
func Open(f *os.File) (*Image, error) {
	img, err := openFile(f)
	if err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("read %s: %w", f.Name(), err)
	}
	img.closer = f
	return img, nil
}

func openFile(f *os.File) (*Image, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	// Reading a device or a pipe could block or have effects.
	if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	return parse(&source{reader: f, size: uint64(info.Size())})
}

func parse(file *source) (*Image, error) {
	img := &Image{file: file, rules: map[uint64]rule{}, functions: map[uint64]function{}, lines: map[uint64]Line{}}
	h := &img.header
	if !file.decode(0, h) || string(h.Ident[:4]) != elf.ELFMAG {
		return nil, errors.New("not an ELF file")
	}
	machine := elf.Machine(h.Machine)
	if elf.Class(h.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 || elf.Data(h.Ident[elf.EI_DATA]) != elf.ELFDATA2LSB ||
		machine != elf.EM_X86_64 && machine != elf.EM_AARCH64 {
		return nil, errors.New("not 64-bit code for x86-64 or arm64")
	}
	img.arm64 = machine == elf.EM_AARCH64

	if h.Phnum == 0 || h.Phnum > maxProgramHeaders || int(h.Phentsize) != binary.Size(elf.Prog64{}) {
		return nil, fmt.Errorf("implausible program headers: %d of %d bytes", h.Phnum, h.Phentsize)
	}
	img.programs = make([]elf.Prog64, h.Phnum)
	if !file.decode(h.Phoff, img.programs) {
		return nil, errors.New("program headers lie outside the file")
	}
	for _, p := range img.programs {
		if elf.ProgType(p.Type) == elf.PT_LOAD {
			img.segments = append(img.segments, Segment{p.Vaddr, p.Off, p.Filesz, p.Memsz, elf.ProgFlag(p.Flags)&elf.PF_X != 0})
		}
	}

	img.sections = sync.OnceValue(img.loadSections)
	img.frames = sync.OnceValue(img.loadFrames)
	img.symbols = sync.OnceValue(img.loadSymbols)
	img.goTable = sync.OnceValue(img.loadGoTable)
	img.buildID = sync.OnceValue(img.loadBuildID)
	img.dwarf = sync.OnceValue(img.loadDWARF)
	img.dwarfBytes = sync.OnceValue(img.measureDWARF)
	img.mini = sync.OnceValue(img.loadMiniDebugInfo)
	return img, nil
}

// Close releases the file. Later look-ups find only what is cached.
func (img *Image) Close() error {
	if img.debug != nil {
		_ = img.debug.Close() // it was only read
	}
	return img.closer.Close()
}

// Entry returns the link-time address of the entry point, e_entry.
func (img *Image) Entry() uint64 { return img.header.Entry }

// Segments returns the loadable segments. The caller must not change them.
func (img *Image) Segments() []Segment { return img.segments }

// Interpreter returns the path of the dynamic linker, or "" if there is none.
func (img *Image) Interpreter() string {
	for _, p := range img.programs {
		if elf.ProgType(p.Type) == elf.PT_INTERP {
			return img.file.text(p.Off, min(p.Filesz, maxNameBytes))
		}
	}
	return ""
}

// BuildID returns the GNU build ID, or failing that Go's, in hexadecimal. It
// returns "" if the file has neither.
func (img *Image) BuildID() string { return img.buildID() }

func (img *Image) loadBuildID() string {
	const gnuBuildID, goBuildID, maxIDBytes = 3, 4, 128
	// Go's linker covers only its own note with a PT_NOTE, so look at sections too.
	var areas []elf.Prog64
	// They come first, as the program headers of a debug file may be those of its program.
	for _, name := range []string{".note.gnu.build-id", ".note.go.buildid"} {
		if s, ok := img.section(name); ok {
			areas = append(areas, elf.Prog64{Off: s.Off, Filesz: s.Size})
		}
	}
	for _, p := range img.programs {
		if elf.ProgType(p.Type) == elf.PT_NOTE {
			areas = append(areas, p)
		}
	}

	var fallback []byte
	for _, area := range areas {
		c := cursor{data: img.file.bytes(area.Off, min(area.Filesz, maxNoteBytes))}
		alignment := uint64(4)
		if area.Align == 8 {
			alignment = 8
		}
		for c.more() {
			nameBytes, idBytes, kind := c.uint(4), c.uint(4), c.uint(4)
			name := string(c.take(nameBytes))
			c.take(-c.at % alignment)
			id := c.take(idBytes)
			switch {
			case c.failed || idBytes > maxIDBytes:
			case name == "GNU\x00" && kind == gnuBuildID:
				return hex.EncodeToString(id)
			case name == "Go\x00\x00" && kind == goBuildID:
				fallback = id
			}
			c.take(-c.at % alignment)
		}
	}
	return hex.EncodeToString(fallback)
}

// CodeDigest tells builds apart that have no build ID: it is "code-" and a hash of the start of the code.
func (img *Image) CodeDigest() string {
	const maxBytes, digits = 4 << 20, 20
	var code []byte
	if i := slices.IndexFunc(img.segments, func(s Segment) bool { return s.Executable }); i >= 0 {
		code = img.file.bytes(img.segments[i].Offset, min(img.segments[i].FileBytes, maxBytes))
	}
	sum := sha256.Sum256(code)
	return "code-" + hex.EncodeToString(sum[:digits])
}

// codeAddress converts a file offset in an executable segment to its link-time address.
func (img *Image) codeAddress(offset uint64) (uint64, bool) {
	for _, s := range img.segments {
		if s.Executable && offset-s.Offset < s.FileBytes {
			return s.Address + offset - s.Offset, true
		}
	}
	return 0, false
}

// fileOffset converts a link-time address to a file offset.
func (img *Image) fileOffset(address uint64) (uint64, bool) {
	for _, s := range img.segments {
		if address-s.Address < s.FileBytes {
			return s.Offset + address - s.Address, true
		}
	}
	return 0, false
}

type section struct {
	elf.Section64
	name string
}

func (s section) isCompressed() bool { return elf.SectionFlag(s.Flags)&elf.SHF_COMPRESSED != 0 }

func (img *Image) loadSections() []section {
	const maxSectionName = 32
	h := &img.header
	if h.Shnum > maxSections || h.Shstrndx >= h.Shnum || int(h.Shentsize) != binary.Size(elf.Section64{}) {
		return nil
	}
	headers := make([]elf.Section64, h.Shnum)
	if !img.file.decode(h.Shoff, headers) {
		return nil
	}
	sections := make([]section, len(headers))
	for i, s := range headers {
		// Linkers compress DWARF only. Any other such section stays as a blank, to keep the indexes.
		named := section{s, img.file.text(headers[h.Shstrndx].Off+uint64(s.Name), maxSectionName)}
		isDWARF := elf.SectionType(s.Type) == elf.SHT_PROGBITS && slices.Contains(dwarfSections[:], named.name)
		if (isDWARF || !named.isCompressed()) && elf.SectionType(s.Type) != elf.SHT_NOBITS {
			sections[i] = named
		}
	}
	return sections
}

// section returns the first section that has one of the names.
func (img *Image) section(names ...string) (section, bool) {
	for _, s := range img.sections() {
		if slices.Contains(names, s.name) {
			return s, true
		}
	}
	return section{}, false
}
