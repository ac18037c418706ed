package image

// smallDWARF is how much DWARF can be read in full without holding a trace up.
const smallDWARF = 4 << 20

// Line is a place in the source code. It is zero if that is not known.
type Line struct {
	File   string
	Number int
}

// unitLines is what is kept of a unit.
type unitLines struct {
	files   []string
	rows    []lineRow
	inlined []inlinedCall
}

// Line returns the line of the instruction at a file offset. For inlined code that is the line
// at which the function that [Image.Function] names has it. The first look-up in a compilation unit reads all of it.
func (img *Image) Line(offset uint64) Line {
	address, ok := img.codeAddress(offset)
	if !ok {
		return Line{}
	}
	return img.withDWARF().LineAt(address)
}

// HasCheapLines reports whether there is so little DWARF that any number of look-ups take no time to speak of.
func (img *Image) HasCheapLines() bool { return img.withDWARF().dwarfBytes() <= smallDWARF }

func (img *Image) withDWARF() *Image {
	if img.debug != nil {
		return img.debug
	}
	return img
}

// LineAt is [Image.Line] for a link-time address, as a debug file needs it: that has no code, and so no offsets.
func (img *Image) LineAt(address uint64) Line {
	d := img.dwarf()
	if d == nil {
		return Line{}
	}
	line, cached := img.lines[address]
	if !cached {
		if len(img.lines) == maxCached {
			clear(img.lines)
		}
		line = d.lineAt(address)
		img.lines[address] = line
	}
	return line
}

func (d *dwarfFile) lineAt(address uint64) Line {
	i, ok := search(uint64(len(d.index)), address, func(i uint64) uint64 { return d.index[i].start })
	if !ok || address >= d.index[i].end {
		return Line{}
	}
	u := d.linesOf(d.index[i].unit)
	var file, line uint32
	if i, ok := search(uint64(len(u.inlined)), address, func(i uint64) uint64 { return u.inlined[i].start }); ok && address < u.inlined[i].end {
		file, line = u.inlined[i].file, u.inlined[i].line
	} else if i, ok := search(uint64(len(u.rows)), address, func(i uint64) uint64 { return u.rows[i].address }); ok {
		file, line = u.rows[i].file, u.rows[i].line
	}
	if line == 0 || uint64(file) >= uint64(len(u.files)) || u.files[file] == "" {
		return Line{}
	}
	return Line{printable(u.files[file]), int(line)}
}

func (d *dwarfFile) linesOf(offset uint64) *unitLines {
	const rowsPerFile = 16 // for its memory
	if lines := d.units[offset]; lines != nil {
		return lines
	}
	lines := new(unitLines)
	if u, _ := d.openUnit(offset, true); u != nil {
		// Without all of the inlined calls, a row could give the line of another function.
		if calls, all := u.inlinedCalls(); all {
			lines.inlined = calls
			lines.files, lines.rows = u.readLineTable()
		}
	}
	size := 1 + len(lines.rows) + len(lines.inlined) + rowsPerFile*len(lines.files)
	if d.keptRows += size; d.keptRows > maxKeptRows {
		clear(d.units)
		d.keptRows = size
	}
	d.units[offset] = lines
	return lines
}
