package trace

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"

	"github.com/klauspost/compress/zstd"
)

// Writer stores a stream of events as a recording. It starts no goroutine and
// is not safe for concurrent use.
//
// After the first error, later events are dropped, and [Writer.Flush] and
// [Writer.Close] return it. What was written before it stays readable.
type Writer struct {
	out        io.Writer
	codec      codec
	compressor *zstd.Encoder
	next       blockPlace
	pending    []byte // what goes out with the next block
	err        error
}

// NewWriter returns a Writer that makes one call of out.Write for each block.
func NewWriter(out io.Writer) *Writer {
	compressor, err := zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(blockTarget),
		zstd.WithAllLitEntropyCompression(true), // times and durations never repeat, but are skewed
		zstd.WithEncoderCRC(false))
	return &Writer{
		out:        out,
		codec:      newEncoder(),
		compressor: compressor,
		pending:    binary.LittleEndian.AppendUint32([]byte(magic), version),
		err:        err,
	}
}

// Write adds an event to the current block, and writes the block out if it is full.
func (w *Writer) Write(event Event) {
	if w.err != nil {
		return
	}
	before := len(w.codec.data)
	w.codec.encode(event)
	err := w.codec.err
	if len(w.codec.data) > maxBlock-blockTarget { // leaves room for data that zstd makes larger
		err = fmt.Errorf("a %T event does not fit in a block of %d MiB", event, maxBlock>>20)
	}
	if err != nil {
		w.codec.data = w.codec.data[:before]
		if w.Flush() == nil {
			w.err = err
		}
	} else if len(w.codec.data) >= blockTarget {
		_ = w.Flush() // w.err keeps the error
	}
}

// Flush writes out the events so far, so that they outlive a crash of this process.
func (w *Writer) Flush() error {
	events := w.codec.data
	if w.err != nil || len(events) == 0 {
		return w.err
	}
	header := len(w.pending)
	block := w.compressor.EncodeAll(events, append(w.pending, make([]byte, blockHeaderSize)...))
	stored := block[header+blockHeaderSize:]
	w.next = blockHeader{uint32(len(stored)), uint32(len(events)), crc32.Checksum(stored, castagnoli), w.next}.put(block[header:])
	_, w.err = w.out.Write(block)
	w.pending, w.codec.data = block[:0], events[:0]
	return w.err
}

// Close flushes and ends the recording. It leaves the underlying writer open.
func (w *Writer) Close() error {
	if err := w.Flush(); err != nil {
		return err
	}
	w.err = fs.ErrClosed
	return nil
}
