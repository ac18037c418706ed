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
	version = 1

	// maxBlock limits a block, both stored and expanded.
	maxBlock = 4 << 20
	// blockTarget is the size at which a writer ends a block by itself.
	blockTarget = 128 << 10

	blockHeaderSize = 16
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
}

func (h blockHeader) put(b []byte) {
	binary.LittleEndian.PutUint32(b, h.stored)
	binary.LittleEndian.PutUint32(b[4:], h.expanded)
	binary.LittleEndian.PutUint32(b[8:], h.checksum)
	binary.LittleEndian.PutUint32(b[12:], crc32.Checksum(b[:12], castagnoli))
}

func parseBlockHeader(b []byte) (h blockHeader, intact bool) {
	h = blockHeader{
		stored:   binary.LittleEndian.Uint32(b),
		expanded: binary.LittleEndian.Uint32(b[4:]),
		checksum: binary.LittleEndian.Uint32(b[8:]),
	}
	return h, binary.LittleEndian.Uint32(b[12:]) == crc32.Checksum(b[:12], castagnoli)
}
