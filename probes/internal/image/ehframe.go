package image

import (
	"cmp"
	"debug/elf"
	"slices"
	"strings"
)

const (
	maxRecordBytes = 256 << 10
	// These bound the index that is built for a file that brings none, and the reading for it.
	maxScannedRecords = 1 << 20
	maxScanFetched    = 256 << 20
)

// Pointer encodings (DW_EH_PE_*): a format in the low four bits, a base above.
const (
	pointerAbsolute = 0x00
	pointerULEB     = 0x01
	pointerU16      = 0x02
	pointerU32      = 0x03
	pointerU64      = 0x04
	pointerSLEB     = 0x09
	pointerS16      = 0x0a
	pointerS32      = 0x0b
	pointerS64      = 0x0c
	pointerFormat   = 0x0f
	pointerPCRel    = 0x10
	pointerDataRel  = 0x30
)

func (c *cursor) pointer(encoding byte) uint64 {
	var value uint64
	switch encoding &^ pointerFormat {
	case pointerAbsolute:
	case pointerPCRel:
		value = c.address + c.at
	default:
		c.failed = true
	}
	switch encoding & pointerFormat {
	case pointerAbsolute, pointerU64, pointerS64:
		return value + c.uint(8)
	case pointerULEB:
		return value + c.uleb()
	case pointerSLEB:
		return value + uint64(c.sleb())
	case pointerU16:
		return value + c.uint(2)
	case pointerS16:
		return value + uint64(int16(c.uint(2)))
	case pointerU32:
		return value + c.uint(4)
	case pointerS32:
		return value + uint64(int32(c.uint(4)))
	}
	c.failed = true
	return 0
}

// cie is what a Common Information Entry says for all its functions.
type cie struct {
	codeFactor     uint64
	dataFactor     int64
	returnRegister uint64
	encoding       byte
	augmented      bool
	program        []byte
}

// fde is a Frame Description Entry: one function, or one part of it.
type fde struct {
	cie        cie
	start, end uint64
	program    []byte
}

// frameIndex lists the FDEs in the order of their code.
type frameIndex struct {
	count uint64
	// entry gives the address of the i-th function and that of its FDE.
	entry func(i uint64) (start, record uint64)
}

func (img *Image) loadFrames() *frameIndex {
	for _, p := range img.programs {
		if elf.ProgType(p.Type) != elf.PT_GNU_EH_FRAME {
			continue
		}
		c := cursor{data: img.file.bytes(p.Off, 32), address: p.Vaddr}
		version, framesEncoding, countEncoding, tableEncoding := c.byte(), c.byte(), c.byte(), c.byte()
		c.pointer(framesEncoding)
		count := c.pointer(countEncoding)
		if c.failed || version != 1 || tableEncoding != pointerDataRel|pointerS32 || count > p.Filesz/8 {
			break
		}
		table := p.Off + c.at
		return &frameIndex{count, func(i uint64) (start, record uint64) {
			pair := img.file.uint(table+8*i, 8)
			return p.Vaddr + uint64(int32(pair)), p.Vaddr + uint64(int32(pair>>32))
		}}
	}
	return img.scanFrames()
}

// scanFrames indexes .eh_frame itself, for gcc -static links no search table.
func (img *Image) scanFrames() *frameIndex {
	var entries [][2]uint64
	s, _ := img.section(".eh_frame")
	budget := img.file.fetched + maxScanFetched
	for at, n := uint64(0), 0; at < s.Size && n < maxScannedRecords && img.file.fetched < budget; n++ {
		length := img.file.uint(s.Off+at, 4)
		if length == 0 {
			break
		}
		if f, ok := img.readFDE(s.Addr+at, 32); ok {
			entries = append(entries, [2]uint64{f.start, s.Addr + at})
		}
		at += 4 + length
	}
	slices.SortFunc(entries, func(a, b [2]uint64) int { return cmp.Compare(a[0], b[0]) })
	return &frameIndex{uint64(len(entries)), func(i uint64) (start, record uint64) { return entries[i][0], entries[i][1] }}
}

// findFDE returns the FDE that covers an address.
func (img *Image) findFDE(address uint64) (fde, bool) {
	index := img.frames()
	i, ok := search(index.count, address, func(i uint64) uint64 {
		start, _ := index.entry(i)
		return start
	})
	if !ok {
		return fde{}, false
	}
	_, record := index.entry(i)
	f, ok := img.readFDE(record, maxRecordBytes)
	return f, ok && f.start <= address && address < f.end
}

// record returns the first bytes, up to the limit, of a CIE or FDE after its length.
func (img *Image) record(address, limit uint64) cursor {
	offset, ok := img.fileOffset(address)
	length := img.file.uint(offset, 4)
	if !ok || length > maxRecordBytes {
		return cursor{failed: true}
	}
	return cursor{data: img.file.bytes(offset+4, min(length, limit)), address: address + 4}
}

func (img *Image) readFDE(address, limit uint64) (f fde, ok bool) {
	c := img.record(address, limit)
	back := c.uint(4)
	if back == 0 {
		return f, false
	}
	if f.cie, ok = img.readCIE(c.address - back); !ok {
		return f, false
	}
	f.start = c.pointer(f.cie.encoding)
	f.end = f.start + c.pointer(f.cie.encoding&pointerFormat)
	if f.cie.augmented {
		c.take(c.uleb())
	}
	f.program = c.data[c.at:]
	return f, !c.failed && f.start < f.end
}

func (img *Image) readCIE(address uint64) (e cie, ok bool) {
	const maxCIEBytes = 256
	c := img.record(address, maxCIEBytes)
	id, version := c.uint(4), c.byte()
	if id != 0 || version != 1 && version != 3 || len(c.data) == maxCIEBytes {
		return e, false
	}
	augmentation, _, _ := strings.Cut(string(c.data[c.at:]), "\x00")
	c.take(uint64(len(augmentation)) + 1)
	// Version 1 has a byte for the register, which reads the same below 128.
	e.codeFactor, e.dataFactor, e.returnRegister = c.uleb(), c.sleb(), c.uleb()

	letters, augmented := strings.CutPrefix(augmentation, "z")
	var extra cursor
	if e.augmented = augmented; augmented {
		extra.data = c.take(c.uleb())
	}
	for _, letter := range letters {
		switch letter {
		case 'R':
			e.encoding = extra.byte()
		case 'P':
			extra.pointer(extra.byte() & pointerFormat)
		case 'L':
			extra.byte()
		case 'S', 'B', 'G':
		default:
			return e, false
		}
	}
	e.program = c.data[c.at:]
	return e, !c.failed && !extra.failed
}
