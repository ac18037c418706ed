package image

import (
	"bytes"
	"encoding/binary"
	"io"
)

const (
	blockBytes   = 4096
	cachedBlocks = 16
)

// source reads a file through a small cache, so that a binary search in it
// takes few system calls. Callers limit the lengths that they ask for.
type source struct {
	reader io.ReaderAt
	size   uint64
	// fetched counts the bytes asked of the reader, for work that has a budget.
	fetched uint64
	blocks  [cachedBlocks]struct {
		index uint64
		data  []byte
	}
}

// read fills p from the offset, and reports whether the file had that much.
func (s *source) read(p []byte, offset uint64) bool {
	if offset > s.size || uint64(len(p)) > s.size-offset {
		return false
	}
	for len(p) > 0 {
		index, skip := offset/blockBytes, offset%blockBytes
		block := &s.blocks[index%cachedBlocks]
		if block.index != index || len(block.data) == 0 {
			if block.data == nil {
				block.data = make([]byte, blockBytes)
			}
			n, _ := s.reader.ReadAt(block.data[:blockBytes], int64(index*blockBytes))
			block.index, block.data = index, block.data[:n]
			s.fetched += blockBytes
		}
		if skip >= uint64(len(block.data)) {
			return false
		}
		n := copy(p, block.data[skip:])
		p, offset = p[n:], offset+uint64(n)
	}
	return true
}

// bytes returns the n bytes at the offset, or fewer at the end of the file.
func (s *source) bytes(offset, n uint64) []byte {
	if offset >= s.size {
		return nil
	}
	p := make([]byte, min(n, s.size-offset))
	if !s.read(p, offset) {
		return nil
	}
	return p
}

// uint reads an integer of up to 8 bytes. Outside the file it is 0.
func (s *source) uint(offset uint64, size int) uint64 {
	var p [8]byte
	if !s.read(p[:size], offset) {
		return 0
	}
	return binary.LittleEndian.Uint64(p[:])
}

// text reads a C string, cut to the limit.
func (s *source) text(offset, limit uint64) string {
	p, _, _ := bytes.Cut(s.bytes(offset, limit), []byte{0})
	return string(p)
}

// decode fills a fixed-size value of package elf.
func (s *source) decode(offset uint64, value any) bool {
	_, err := binary.Decode(s.bytes(offset, uint64(binary.Size(value))), binary.LittleEndian, value)
	return err == nil
}

// cursor decodes a byte string. Past its end, reads give zero and set failed.
type cursor struct {
	data    []byte
	at      uint64
	address uint64 // of data[0], for pc-relative pointers
	failed  bool
}

func (c *cursor) more() bool { return !c.failed && c.at < uint64(len(c.data)) }

func (c *cursor) take(n uint64) []byte {
	if c.failed || n > uint64(len(c.data))-c.at {
		c.failed = true
		return nil
	}
	c.at += n
	return c.data[c.at-n : c.at]
}

func (c *cursor) uint(size uint64) uint64 {
	var p [8]byte
	copy(p[:], c.take(size))
	return binary.LittleEndian.Uint64(p[:])
}

func (c *cursor) byte() byte { return byte(c.uint(1)) }

// leb reads a LEB128 number, and says how many bits it had.
func (c *cursor) leb() (value uint64, bits uint) {
	for bits < 64 {
		b := c.byte()
		value |= uint64(b&0x7f) << bits
		bits += 7
		if b < 0x80 {
			return value, min(bits, 64)
		}
	}
	c.failed = true
	return 0, 64
}

func (c *cursor) uleb() uint64 {
	value, _ := c.leb()
	return value
}

func (c *cursor) sleb() int64 {
	value, bits := c.leb()
	return int64(value<<(64-bits)) >> (64 - bits)
}

// search returns the last i below n whose key is at most the target. The keys
// should ascend; if they do not, it still ends, with some i below n.
func search(n, target uint64, key func(i uint64) uint64) (uint64, bool) {
	low, high := uint64(0), n
	for low < high {
		if middle := low + (high-low)/2; key(middle) <= target {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low - 1, low > 0
}
