package trace

import (
	"bytes"
	"encoding/binary"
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

// damage says what is wrong with the rest of a recording whose start is good.
type damage string

const (
	errCutShort damage = "is cut short"
	errChecksum damage = "has a damaged block"
)

func (d damage) Error() string { return "the recording " + string(d) }

// Reader returns the events of a recording. Its memory does not grow with
// their number. It is not safe for concurrent use.
type Reader struct {
	in       io.Reader
	codec    codec
	stored   []byte
	expanded []byte
	offset   int64 // of the next block
	stopped  bool  // the last event was a Stop
	err      error
}

// NewReader checks that in is a recording that this version can read, and that
// its first block is whole. For a file of another kind it returns [ErrNotRecording].
func NewReader(in io.Reader) (*Reader, error) {
	var head [len(magic) + 4]byte
	n, err := io.ReadFull(in, head[:])
	if err != nil && !ranOut(err) {
		return nil, err
	}
	if n < len(magic) || !bytes.HasPrefix(head[:], []byte(magic)) {
		return nil, ErrNotRecording
	}
	if v := binary.LittleEndian.Uint32(head[len(magic):]); err == nil && v != version {
		return nil, fmt.Errorf("the recording has format version %d and this qtrace reads version %d; use a newer qtrace", v, version)
	}
	r := &Reader{in: in, codec: codec{decoding: true}, offset: int64(n)}
	err = r.readBlock()
	if errors.Is(err, io.EOF) {
		err = errCutShort
	}
	if _, damaged := errors.AsType[damage](err); damaged {
		return nil, fmt.Errorf("%w before its first event", err)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Next returns the next event, or [io.EOF] after the last. A [*Fault] is valid
// until the following call.
//
// A recording that is cut short or damaged is read up to its last whole block,
// and then ends with a [Notice] that marks the trace incomplete.
func (r *Reader) Next() (Event, error) {
	for r.err == nil && r.codec.position == len(r.codec.data) {
		r.err = r.readBlock()
		if errors.Is(r.err, io.EOF) && !r.stopped {
			r.err = errCutShort
		}
		if what, damaged := errors.AsType[damage](r.err); damaged {
			r.err = io.EOF
			return r.notice(what), nil
		}
	}
	if r.err != nil {
		return nil, r.err
	}
	event := r.codec.decode()
	if r.codec.err != nil {
		r.err = fmt.Errorf("the recording is malformed before byte %d: %w", r.offset, r.codec.err)
		return nil, r.err
	}
	_, r.stopped = event.(*Stop)
	return event, nil
}

func (r *Reader) notice(what damage) *Notice {
	last := r.codec.last.Time
	text := fmt.Sprintf("%s: nothing is known after %.3f s", what.Error(), last.Seconds())
	if r.stopped {
		text = "the file goes on after the end of its recording, and the rest was not read; keep one recording to a file"
	}
	return &Notice{Header: Header{Time: last}, Text: text, Incomplete: true}
}

// readBlock returns io.EOF if the input ends where a block would start.
func (r *Reader) readBlock() error {
	var raw [blockHeaderSize]byte
	if _, err := io.ReadFull(r.in, raw[:]); errors.Is(err, io.ErrUnexpectedEOF) {
		return errCutShort
	} else if err != nil {
		return err
	}
	header, intact := parseBlockHeader(raw[:])
	if !intact {
		return errChecksum
	}
	if size := max(header.stored, header.expanded); size > maxBlock {
		return fmt.Errorf("the block at byte %d claims %d bytes, and the limit is %d MiB; qtrace writes no such block",
			r.offset, size, maxBlock>>20)
	}
	r.stored = slices.Grow(r.stored[:0], int(header.stored))[:header.stored]
	if _, err := io.ReadFull(r.in, r.stored); ranOut(err) {
		return errCutShort
	} else if err != nil {
		return err
	}
	if crc32.Checksum(r.stored, castagnoli) != header.checksum {
		return errChecksum
	}
	decoder, err := decompressor()
	if err != nil {
		return err
	}
	// With some room to spare the decoder may copy in whole words, which is faster.
	r.expanded, err = decoder.DecodeAll(r.stored, slices.Grow(r.expanded[:0], int(header.expanded)+32))
	if err != nil || len(r.expanded) != int(header.expanded) {
		return fmt.Errorf("the recording is malformed: the block at byte %d does not expand to its %d bytes", r.offset, header.expanded)
	}
	r.codec.data, r.codec.position = r.expanded, 0
	r.offset += blockHeaderSize + int64(header.stored)
	return nil
}

func ranOut(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }
