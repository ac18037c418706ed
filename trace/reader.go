package trace

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Reader returns the events of a recording. Its memory does not grow with
// their number. It is not safe for concurrent use.
type Reader struct {
	blocks  blockReader
	codec   codec
	told    unknown // what of codec.met has had its notice
	started bool    // an event was returned
	stopped bool    // the last event was a Stop
	err     error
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
	format := binary.LittleEndian.Uint32(head[len(magic):])
	if err == nil && (format < 1 || format > version) {
		return nil, fmt.Errorf("the recording has format version %d and this qtrace reads versions 1 to %d; use a newer qtrace", format, version)
	}
	r := &Reader{blocks: blockReader{in: in, header: make([]byte, blockHeaderSize), offset: int64(n)}, codec: newDecoder(format)}
	if r.codec.format1 {
		r.blocks.header = r.blocks.header[:format1HeaderSize]
	}
	err = r.readBlock()
	if _, damaged := errors.AsType[damage](err); damaged {
		return nil, fmt.Errorf("%w before its first event", err)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// OnStack has complete called for each stack that is read from now on, before any
// event has it. That is the one moment at which a stack may be changed, as to name its frames.
func (r *Reader) OnStack(complete func(*Stack)) { r.codec.onStack = complete }

// Snapshot returns the event that is next if it is a [Snapshot], as it is after the
// [Start] of one, and otherwise nil. [Reader.Next] still returns that event.
func (r *Reader) Snapshot() *Snapshot {
	ahead := r.codec
	ahead.strings, ahead.stacks, ahead.onStack = slices.Clip(ahead.strings), slices.Clip(ahead.stacks), nil
	if r.err != nil || ahead.position == len(ahead.data) {
		return nil
	}
	if snapshot, ok := ahead.decode().(*Snapshot); ok && ahead.err == nil {
		return snapshot
	}
	return nil
}

// Next returns the next event, or [io.EOF] after the last. A [*Fault] is valid
// until the following call.
//
// A recording that is cut short or damaged, or that lacks a block, is read up to
// there. A block that does not belong is left out. The stream then ends with a
// [Notice] that marks the trace incomplete. Events and fields that only a later
// qtrace knows are skipped, with a Notice after the first.
func (r *Reader) Next() (Event, error) {
	for r.err == nil {
		if r.codec.met != r.told && r.started {
			return r.noticeOfUnknown(), nil
		}
		if r.codec.position == len(r.codec.data) {
			r.err = r.readBlock()
			if what, damaged := errors.AsType[damage](r.err); damaged {
				r.err = io.EOF
				return r.noticeOfDamage(what), nil
			}
			continue
		}
		if event := r.codec.decode(); r.codec.err != nil {
			r.err = fmt.Errorf("the recording is malformed before byte %d: %w", r.blocks.offset, r.codec.err)
		} else if event != nil {
			_, r.stopped = event.(*Stop)
			r.started = true
			return event, nil
		}
	}
	return nil, r.err
}

// readBlock returns io.EOF only at the end of a recording that has nothing wrong with it.
func (r *Reader) readBlock() (err error) {
	r.codec.position = 0
	r.codec.data, err = r.blocks.read()
	if errors.Is(err, io.EOF) && (!r.stopped || r.blocks.misplaced != "") {
		return cmp.Or(r.blocks.misplaced, errCutShort)
	}
	return err
}

func (r *Reader) noticeOfDamage(what damage) *Notice {
	last := r.codec.last.Time
	notice := &Notice{Header: Header{Time: last}, Incomplete: true}
	switch {
	case !r.stopped:
		notice.Text = fmt.Sprintf("%s: nothing is known after %.3f s", cmp.Or(r.blocks.misplaced, what), last.Seconds())
	case r.blocks.misplaced != "":
		notice.Text = "the recording has a block that is repeated, out of order or of another recording, and it was left out"
	default:
		notice.Text = "the file goes on after the end of its recording, and the rest was not read; keep one recording to a file"
	}
	return notice
}

var unknownNotices = map[unknown]Notice{
	unknownEvent: {Text: "the recording has events that this qtrace does not know, and they were skipped; use a newer qtrace", Incomplete: true},
	unknownValue: {Text: "the recording has a mode or a type of process or memory that this qtrace does not know; use a newer qtrace", Incomplete: true},
	unknownField: {Text: "the recording has details that this qtrace does not know; a newer qtrace would show more", Warning: true},
}

func (r *Reader) noticeOfUnknown() *Notice {
	untold := r.codec.met &^ r.told
	first := untold & -untold
	r.told |= first
	notice := unknownNotices[first]
	notice.Time = r.codec.last.Time
	return &notice
}
