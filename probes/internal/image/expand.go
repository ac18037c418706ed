package image

import (
	"bytes"
	"compress/zlib"
	"debug/elf"
	"encoding/binary"
	"io"
	"runtime"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz/lzma"
)

// The limits on what is decompressed: a section of DWARF, MiniDebugInfo, and all that is held at once.
const (
	maxExpandedSection = 64 << 20
	maxMiniDebugInfo   = 16 << 20
	maxExpandedBytes   = 128 << 20
)

var expandedBytes atomic.Int64

// inMemory makes a source of expanded data, which counts against maxExpandedBytes until it is collected.
func inMemory(data []byte) *source {
	file := &source{reader: bytes.NewReader(data), size: uint64(len(data))}
	expandedBytes.Add(int64(cap(data)))
	runtime.AddCleanup(file, func(bytes int64) { expandedBytes.Add(-bytes) }, int64(cap(data)))
	return file
}

func mayExpand(bytes, limit uint64) bool {
	return bytes <= limit && expandedBytes.Load()+int64(bytes) <= maxExpandedBytes
}

// reading returns a reader of n bytes from the offset on.
func (s *source) reading(offset, n uint64) io.Reader { return &sourceReader{s, offset, n} }

type sourceReader struct {
	file         *source
	offset, left uint64
}

func (r *sourceReader) Read(p []byte) (int, error) {
	p = p[:min(uint64(len(p)), r.left)]
	if r.left == 0 || !r.file.read(p, r.offset) {
		return 0, io.EOF
	}
	r.offset, r.left = r.offset+uint64(len(p)), r.left-uint64(len(p))
	return len(p), nil
}

// expandSection returns the contents of a section with SHF_COMPRESSED, or nil.
func (img *Image) expandSection(s section) *source {
	var header elf.Chdr64
	skip := uint64(binary.Size(header))
	if s.Size < skip || s.Size > maxExpandedSection || !img.file.decode(s.Off, &header) || !mayExpand(header.Size, maxExpandedSection) {
		return nil
	}
	var stream io.Reader
	var err error
	switch stored := img.file.reading(s.Off+skip, s.Size-skip); elf.CompressionType(header.Type) {
	case elf.COMPRESS_ZLIB:
		stream, err = zlib.NewReader(stored)
	case elf.COMPRESS_ZSTD:
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(stored, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxExpandedSection)); err == nil {
			defer decoder.Close()
		}
		stream = decoder
	default:
		return nil
	}
	if err != nil {
		return nil
	}
	data := make([]byte, header.Size)
	if _, err := io.ReadFull(stream, data); err != nil {
		return nil
	}
	return inMemory(data)
}

// loadMiniDebugInfo returns the small file of symbols that Fedora and its kin leave in a stripped one, or nil.
func (img *Image) loadMiniDebugInfo() *Image {
	s, ok := img.section(".gnu_debugdata")
	if !ok || s.Size > maxMiniDebugInfo {
		return nil
	}
	data := expandXZ(img.file.bytes(s.Off, s.Size), maxMiniDebugInfo)
	if !mayExpand(uint64(cap(data)), 2*maxMiniDebugInfo) {
		return nil
	}
	mini, _ := parse(inMemory(data))
	return mini
}

// expandXZ returns nil for a stream that is damaged or expands past the limit. It takes the
// blocks apart itself, because package xz allocates whatever dictionary a block asks for, up to 4 GiB.
func expandXZ(stream []byte, limit int) []byte {
	const magic, headerBytes, maxBlocks = "\xfd7zXZ\x00", 12, 64
	if len(stream) < headerBytes || !bytes.HasPrefix(stream, []byte(magic)) {
		return nil
	}
	checkBytes := [16]int{0, 4, 4, 4, 8, 8, 8, 16, 16, 16, 32, 32, 32, 64, 64, 64}[stream[7]&15]
	var expanded bytes.Buffer
	for at, blocks := headerBytes, 0; at < len(stream) && blocks < maxBlocks; blocks++ {
		if stream[at] == 0 { // the index follows the last block
			return expanded.Bytes()
		}
		dictionary, data := xzBlock(stream[at:])
		in := bytes.NewReader(data)
		block, err := lzma.Reader2Config{DictCap: min(dictionary, limit)}.NewReader2(in)
		if data == nil || err != nil {
			return nil
		}
		if _, err := expanded.ReadFrom(io.LimitReader(block, int64(limit+1-expanded.Len()))); err != nil || expanded.Len() > limit {
			return nil
		}
		at = (len(stream)-in.Len()+3)&^3 + checkBytes
	}
	return nil
}

// xzBlock returns what follows the header of a block, or nil unless LZMA2 is its only filter.
func xzBlock(block []byte) (dictionaryBytes int, data []byte) {
	const moreFilters, hasStoredSize, hasExpandedSize, lzma2 = 0x03, 0x40, 0x80, 0x21
	c := cursor{data: block}
	length, flags := 4*(int(c.byte())+1), c.byte()
	for _, size := range [...]byte{hasStoredSize, hasExpandedSize} {
		if flags&size != 0 {
			c.uleb()
		}
	}
	filter, _ := c.uleb(), c.uleb()
	dictionary, err := lzma.DecodeDictCap(c.byte())
	if c.failed || err != nil || flags&moreFilters != 0 || filter != lzma2 || length > len(block) {
		return 0, nil
	}
	return int(dictionary), block[length:]
}
