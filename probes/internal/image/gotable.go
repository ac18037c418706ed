package image

import "debug/elf"

// The layouts here are those of runtime.pcHeader, runtime._func and runtime.moduledata.
const (
	goMagic118 = 0xfffffff0
	goMagic120 = 0xfffffff1

	goFuncName = 4
	goFuncPCSP = 16
	// goFuncFlag is where the flags are since Go 1.20; they were 4 bytes earlier.
	goFuncFlag   = 41
	goModuleText = 22 * 8

	goTopFrame = 1 << 0
	goWritesSP = 1 << 1

	maxPCSPBytes = 16 << 10
)

// goTable is Go's pclntab, which strip leaves in. It is searched in the file.
type goTable struct {
	file                     *source
	count, quantum, text     uint64
	names, values, functions uint64 // file offsets of funcnametab, pctab and functab
	flagAt                   uint64
}

func (img *Image) loadGoTable() *goTable {
	s, ok := img.section(".gopclntab", ".data.rel.ro.gopclntab")
	if !ok {
		return nil
	}
	word := func(i uint64) uint64 { return img.file.uint(s.Off+8*i, 8) }
	t := &goTable{
		file: img.file, count: word(1), quantum: img.file.uint(s.Off+6, 1), text: word(3),
		names: s.Off + word(4), values: s.Off + word(7), functions: s.Off + word(8), flagAt: goFuncFlag,
	}
	switch uint32(word(0)) {
	case goMagic120:
	case goMagic118:
		t.flagAt -= 4
	default:
		return nil
	}
	// Go 1.26 took the start of the text out of the header.
	if module, ok := img.section(".go.module"); ok && t.text == 0 {
		t.text = img.file.uint(module.Off+goModuleText, 8)
	}
	// Some linkers leave it to a relocation. With no C code, Go's comes first.
	if text, ok := img.section(".text"); ok && t.text == 0 && !img.hasProgram(elf.PT_GNU_EH_FRAME) {
		t.text = text.Addr
	}
	if t.text == 0 || t.count > s.Size/8 {
		return nil
	}
	return t
}

func (img *Image) hasProgram(kind elf.ProgType) bool {
	for _, p := range img.programs {
		if elf.ProgType(p.Type) == kind {
			return true
		}
	}
	return false
}

// goFunction is one entry of the table.
type goFunction struct {
	table      *goTable
	start, end uint64
	record     uint64
}

// find returns the function at an address. A nil table has none.
func (t *goTable) find(address uint64) (goFunction, bool) {
	if t == nil {
		return goFunction{}, false
	}
	start := func(i uint64) uint64 { return t.text + t.file.uint(t.functions+8*i, 4) }
	i, ok := search(t.count, address, start)
	// One more entry marks the end of the last function.
	if !ok || address >= start(i+1) {
		return goFunction{}, false
	}
	return goFunction{t, start(i), start(i + 1), t.functions + t.file.uint(t.functions+8*i+4, 4)}, true
}

func (f goFunction) name() string {
	file := f.table.file
	return file.text(f.table.names+file.uint(f.record+goFuncName, 4), maxNameBytes)
}

// rule takes the frame's size from the pcsp table, which unlike the frame
// pointer is right in prologues and in functions that have no frame.
func (f goFunction) rule(address uint64, arm64 bool) rule {
	size, ok := f.frameBytes(address)
	switch flags := f.table.file.uint(f.record+f.table.flagAt, 1); {
	case flags&goTopFrame != 0:
		return rule{base: baseEntry}
	case !ok || size < 0 || flags&goWritesSP != 0:
		return rule{}
	case !arm64:
		return rule{base: baseSP, offset: size + 8, ra: slot{inFrame, -8}, fp: slot{place: lost}}
	case size == 0:
		return rule{base: baseSP}
	default:
		return rule{base: baseSP, offset: size, ra: slot{inFrame, -size}, fp: slot{place: lost}}
	}
}

// frameBytes decodes pcsp: pairs of a zigzag change of value and the length of code that it holds for.
func (f goFunction) frameBytes(address uint64) (int32, bool) {
	t := f.table
	offset := t.file.uint(f.record+goFuncPCSP, 4)
	if offset == 0 {
		return 0, false
	}
	c := cursor{data: t.file.bytes(t.values+offset, maxPCSPBytes)}
	for value, pc := int32(-1), f.start; c.more(); {
		change := uint32(c.uleb())
		if change == 0 {
			break
		}
		value += int32(-(change & 1) ^ change>>1)
		if pc += c.uleb() * t.quantum; address < pc {
			return value, !c.failed
		}
	}
	return 0, false
}
