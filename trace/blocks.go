package trace

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// decompressor is shared, which makes a Reader cheap to open.
var decompressor = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBlock), zstd.WithDecodeAllCapLimit(true))
})

// damage says what is wrong with a recording whose start is good.
type damage string

const (
	errCutShort damage = "is cut short"
	errChecksum damage = "has a damaged block"
	errMissing  damage = "has a block missing or out of order"
	errRepeated damage = "has a block that is repeated or out of order"
	errForeign  damage = "has a block of another recording"
)

func (d damage) Error() string { return "the recording " + string(d) }

// blockReader returns the blocks of a recording, each only in its own place.
type blockReader struct {
	in       io.Reader
	header   []byte // as long as a header of this format
	stored   []byte
	expanded []byte
	offset   int64 // of the next block
	next     blockPlace
	// misplaced is why the first block was left out, or "". Reading goes on, as
	// the right block may follow.
	misplaced damage
}

// read returns the events of the next block, which are valid until the following
// call. It returns io.EOF if the input ends where a block would start.
func (r *blockReader) read() ([]byte, error) {
	for {
		header, next, err := r.readStored()
		if err != nil {
			return nil, err
		}
		start := r.offset
		r.offset += int64(len(r.header) + len(r.stored))
		if header.place == r.next {
			r.next = next
			return r.expand(int(header.expanded), start)
		}
		switch {
		case r.misplaced != "":
		case header.place.number > r.next.number:
			r.misplaced = errMissing
		case header.place.number < r.next.number:
			r.misplaced = errRepeated
		default:
			r.misplaced = errForeign
		}
	}
}

func (r *blockReader) readStored() (header blockHeader, next blockPlace, err error) {
	if _, err := io.ReadFull(r.in, r.header); errors.Is(err, io.ErrUnexpectedEOF) {
		return header, next, errCutShort
	} else if err != nil {
		return header, next, err
	}
	header, next, intact := parseBlockHeader(r.header)
	if !intact {
		return header, next, errChecksum
	}
	if size := max(header.stored, header.expanded); size > maxBlock {
		return header, next, fmt.Errorf("the block at byte %d claims %d bytes, and the limit is %d MiB; qtrace writes no such block",
			r.offset, size, maxBlock>>20)
	}
	r.stored = slices.Grow(r.stored[:0], int(header.stored))[:header.stored]
	if _, err = io.ReadFull(r.in, r.stored); ranOut(err) {
		err = errCutShort
	} else if err == nil && crc32.Checksum(r.stored, castagnoli) != header.checksum {
		err = errChecksum
	}
	return header, next, err
}

func (r *blockReader) expand(size int, offset int64) ([]byte, error) {
	decoder, err := decompressor()
	if err != nil {
		return nil, err
	}
	// With some room to spare the decoder may copy in whole words, which is faster.
	r.expanded, err = decoder.DecodeAll(r.stored, slices.Grow(r.expanded[:0], size+32))
	if err != nil || len(r.expanded) != size {
		return nil, fmt.Errorf("the recording is malformed: the block at byte %d does not expand to its %d bytes", offset, size)
	}
	return r.expanded, nil
}

func ranOut(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }
