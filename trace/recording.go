package trace

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// A recording is the magic string, the version as a little-endian uint32, and
// blocks. A block is a blockHeader and one zstd frame of whole events. Events
// refer to strings and stacks of earlier blocks, so any prefix of blocks is
// readable and nothing after a damaged one is.
const (
	magic   = "\x89QTRACE\n"
	version = 2

	// maxBlock limits a block, both stored and expanded.
	maxBlock = 4 << 20
	// blockTarget is the size at which a writer ends a block by itself.
	blockTarget = 128 << 10

	blockHeaderSize = 24
	// Format 1 has no blockPlace.
	format1HeaderSize = 16
)

// ErrNotRecording is what [NewReader] returns for a file of another kind.
var ErrNotRecording = errors.New("not a qtrace recording")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// blockHeader is followed on disk by a checksum of its own, which tells a block
// that is too large from a header that is damaged.
type blockHeader struct {
	stored   uint32
	expanded uint32
	checksum uint32 // of the stored bytes
	place    blockPlace
}

// blockPlace says where a block belongs. It is zero for the first.
type blockPlace struct {
	number uint32
	// previous is the checksum of the previous header. It depends on all the blocks
	// so far, so it tells a block of this recording from that of another.
	previous uint32
}

// put returns the place of the next block.
func (h blockHeader) put(b []byte) blockPlace {
	for i, word := range [...]uint32{h.stored, h.expanded, h.checksum, h.place.number, h.place.previous} {
		binary.LittleEndian.PutUint32(b[4*i:], word)
	}
	sum := crc32.Checksum(b[:blockHeaderSize-4], castagnoli)
	binary.LittleEndian.PutUint32(b[blockHeaderSize-4:], sum)
	return blockPlace{h.place.number + 1, sum}
}

// parseBlockHeader tells the format by the length of b. In format 1 every place is zero.
func parseBlockHeader(b []byte) (h blockHeader, next blockPlace, intact bool) {
	word := func(i int) uint32 { return binary.LittleEndian.Uint32(b[4*i:]) }
	h = blockHeader{stored: word(0), expanded: word(1), checksum: word(2)}
	sum := word(len(b)/4 - 1)
	if len(b) != format1HeaderSize {
		h.place, next = blockPlace{word(3), word(4)}, blockPlace{word(3) + 1, sum}
	}
	return h, next, sum == crc32.Checksum(b[:len(b)-4], castagnoli)
}
