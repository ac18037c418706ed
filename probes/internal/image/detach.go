package image

import (
	"debug/elf"
	"io"
	"runtime"
	"sync/atomic"
)

const (
	// pieceBytes is the unit in which a file is copied, a multiple of blockBytes.
	pieceBytes = 64 << 10
	// maxCopiedBytes bounds the copies of all images together.
	maxCopiedBytes = 256 << 20
	// maxCopiedDWARF keeps the lines of one image from taking the room for the names of others.
	maxCopiedDWARF = 16 << 20
)

var copiedBytes atomic.Int64

// pieces is the parts of a file that were copied, by their index.
type pieces map[uint64][]byte

// ReadAt serves reads of one block, which never cross the end of a piece.
func (p pieces) ReadAt(block []byte, offset int64) (int, error) {
	piece := p[uint64(offset)/pieceBytes]
	n := copy(block, piece[min(int(offset%pieceBytes), len(piece)):])
	if n < len(block) {
		return n, io.EOF
	}
	return n, nil
}

func (pieces) Close() error { return nil }

// needed lists the pieces that look-ups may read, the most useful first, and at most one more than fit in limit.
func (img *Image) needed(limit int64) (indexes []uint64) {
	listed := map[uint64]bool{}
	add := func(offset, bytes uint64) {
		if offset >= img.file.size || bytes == 0 {
			return
		}
		// Names and Go's tables are read with a fixed length, which may pass their end.
		end := min(offset+min(bytes, img.file.size)+maxPCSPBytes, img.file.size)
		for i := offset / pieceBytes; i*pieceBytes < end && int64(len(indexes))*pieceBytes <= limit; i++ {
			if !listed[i] {
				listed[i], indexes = true, append(indexes, i)
			}
		}
	}
	addPrograms := func(wanted func(elf.ProgType, elf.ProgFlag) bool) {
		for _, p := range img.programs {
			if wanted(elf.ProgType(p.Type), elf.ProgFlag(p.Flags)) {
				add(p.Off, p.Filesz)
			}
		}
	}
	addPrograms(func(kind elf.ProgType, _ elf.ProgFlag) bool {
		return kind == elf.PT_INTERP || kind == elf.PT_NOTE || kind == elf.PT_GNU_EH_FRAME
	})
	for _, name := range []string{
		".note.gnu.build-id", ".go.module", ".gopclntab", ".data.rel.ro.gopclntab", ".eh_frame", ".dynsym", ".dynstr", ".symtab", ".strtab",
		".note.go.buildid", ".gnu_debuglink", ".gnu_debugdata",
	} {
		s, _ := img.section(name)
		add(s.Off, s.Size)
	}
	// Without a section for it, the unwind table may be in any segment.
	_, located := img.section(".eh_frame", ".gopclntab")
	addPrograms(func(kind elf.ProgType, flags elf.ProgFlag) bool {
		return kind == elf.PT_LOAD && (flags&elf.PF_X != 0 || !located)
	})
	if img.dwarfBytes() <= maxCopiedDWARF {
		for _, name := range dwarfSections {
			s, _ := img.section(name)
			add(s.Off, s.Size)
		}
	}
	return indexes
}

func room(limit int64) int64 { return max(min(limit, maxCopiedBytes-copiedBytes.Load()), 0) }

// Fits reports whether [Image.Detach] with that limit would lose nothing.
func (img *Image) Fits(limit int64) bool {
	limit = room(limit)
	return int64(len(img.needed(limit)))*pieceBytes <= limit && img.dwarfBytes() <= maxCopiedDWARF
}

// Detach copies up to limit bytes of what look-ups read, and closes the file. What
// does not fit counts as missing: first the lines, then the code, then the symbols. It asks
// goOn before each read, and reports false, leaving the image useless, if that refuses.
func (img *Image) Detach(limit int64, goOn func() bool) bool {
	limit = room(limit)
	indexes, copied, finished := img.needed(limit), pieces{}, true
	for _, i := range indexes[:min(int64(len(indexes)), limit/pieceBytes)] {
		if finished = goOn(); !finished {
			break
		}
		piece := make([]byte, pieceBytes)
		n, _ := img.file.reader.ReadAt(piece, int64(i*pieceBytes)) // what cannot be read is missing
		copied[i] = piece[:n]
	}
	_ = img.closer.Close() // it was only read
	img.file.reader, img.closer = copied, copied
	bytes := int64(len(copied)) * pieceBytes
	copiedBytes.Add(bytes)
	runtime.AddCleanup(img.file, func(bytes int64) { copiedBytes.Add(-bytes) }, bytes)
	return finished
}
