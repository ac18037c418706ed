package image

import (
	"bytes"
	"debug/elf"
	"sync"
)

// The bounds on reading DWARF. It stays in the file, and only a unit that is asked about is read whole.
const (
	maxUnitBytes = 32 << 20
	// maxDWARFWork is the bytes and attributes that one file may cost in all: a few seconds.
	maxDWARFWork = 1 << 28
	maxUnitSpans = 1 << 20 // of all units in the index
	maxRows      = 1 << 20 // lines or inlined calls of one unit
	// maxKeptRows bounds the units that are kept, but for the latest.
	maxKeptRows = 1 << 18
)

// dwarfSections are those that a line depends on.
var dwarfSections = [...]string{
	".debug_info", ".debug_abbrev", ".debug_line", ".debug_line_str", ".debug_str", ".debug_str_offsets", ".debug_addr", ".debug_ranges", ".debug_rnglists",
}

// dwarfFile is the DWARF of an image, in versions 2 to 5.
type dwarfFile struct {
	info, abbrev, line, lineStrings, strings, stringOffsets, addresses, ranges, rangeLists *dwarfSection

	work int64 // what is left of maxDWARFWork

	index    []unitSpan
	units    map[uint64]*unitLines // by offset
	keptRows int
}

// A dwarfSection is expanded, if it is compressed, when it is first read. A missing one is empty.
type dwarfSection struct {
	owner *dwarfFile
	place func() (file *source, part elf.Section64)
}

func (img *Image) hasDWARF() bool {
	_, ok := img.section(".debug_info")
	return ok
}

// measureDWARF returns the size of what lines are read from, once expanded.
func (img *Image) measureDWARF() (total uint64) {
	for _, name := range dwarfSections {
		s, _ := img.section(name)
		if header := new(elf.Chdr64); s.isCompressed() && img.file.decode(s.Off, header) {
			s.Size = max(s.Size, header.Size)
		}
		total += min(s.Size, 1<<40)
	}
	return total
}

func (img *Image) loadDWARF() *dwarfFile {
	if !img.hasDWARF() {
		return nil
	}
	d := &dwarfFile{work: maxDWARFWork, units: map[uint64]*unitLines{}}
	for i, field := range [len(dwarfSections)]**dwarfSection{
		&d.info, &d.abbrev, &d.line, &d.lineStrings, &d.strings, &d.stringOffsets, &d.addresses, &d.ranges, &d.rangeLists,
	} {
		*field = &dwarfSection{d, sync.OnceValues(func() (*source, elf.Section64) {
			s, _ := img.section(dwarfSections[i])
			if !s.isCompressed() {
				return img.file, s.Section64
			}
			if expanded := img.expandSection(s); expanded != nil {
				return expanded, elf.Section64{Size: expanded.size}
			}
			return img.file, elf.Section64{}
		})}
	}
	d.indexUnits()
	return d
}

// spend reports whether there was that much work left.
func (d *dwarfFile) spend(work uint64) bool {
	d.work -= int64(work)
	return d.work >= 0
}

// at returns a cursor on the n bytes at an offset, or on fewer at the end of the section.
func (s *dwarfSection) at(offset, n uint64) *cursor {
	const leastWork = 64
	file, part := s.place()
	if offset >= part.Size {
		return &cursor{}
	}
	if n = min(n, part.Size-offset, maxUnitBytes); !s.owner.spend(max(n, leastWork)) {
		return &cursor{}
	}
	return &cursor{data: file.bytes(part.Off+offset, n)}
}

// parse calls read with more and more of the section, until it no longer runs out. It is for tables that give no length.
func (s *dwarfSection) parse(offset uint64, read func(*cursor)) {
	for n := uint64(64); n <= maxUnitBytes; n *= 8 {
		c := s.at(offset, n)
		if read(c); !c.failed || uint64(len(c.data)) < n {
			return
		}
	}
}

func (s *dwarfSection) text(offset uint64) string {
	return string(s.at(offset, 1<<maxShownLog2).text())
}

// text reads a C string.
func (c *cursor) text() []byte {
	n := bytes.IndexByte(c.data[c.at:], 0)
	if n < 0 {
		c.failed = true
		return nil
	}
	text := c.take(uint64(n))
	c.byte()
	return text
}

// unitLength reads the length that starts a unit or a line table, and tells the size of its offsets.
func (c *cursor) unitLength() (length, offsetBytes uint64) {
	if length = c.uint(4); length == 0xffffffff {
		return c.uint(8), 8
	}
	return length, 4
}
