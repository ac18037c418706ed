package trace

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"qtrace/internal/enum"
)

// number encodes value, or ignores it and decodes one. It returns what is stored.
func (c *codec) number(value uint64) uint64 {
	if !c.decoding {
		c.data = binary.AppendUvarint(c.data, value)
		return value
	}
	if c.pastEnd() {
		return 0
	}
	value, n := binary.Uvarint(c.data[c.position:])
	if n <= 0 {
		c.fail(errShortEvent)
		return 0
	}
	c.position += n
	return value
}

// length is number for a count of things that each take at least a byte.
func (c *codec) length(value int) int {
	stored := c.number(uint64(value))
	if c.decoding && stored > uint64(len(c.data)-c.position) {
		c.fail(errShortEvent)
		return 0
	}
	return int(stored)
}

type integer interface {
	~int | ~int32 | ~int64 | ~uint32 | ~uint64 | ~uintptr
}

// delta stores the zigzag-coded difference from base, wrapping around.
func delta[T integer](c *codec, value *T, base T) {
	if c.pastEnd() {
		return
	}
	difference := int64(*value) - int64(base)
	zigzag := c.number(uint64(difference<<1 ^ difference>>63))
	if c.decoding {
		*value = T(int64(base) + (int64(zigzag>>1) ^ -int64(zigzag&1)))
	}
}

func integers[T integer](c *codec, values ...*T) {
	for _, value := range values {
		delta(c, value, 0)
	}
}

// label stores an enum that reports only count by. A value that has no name
// here is kept, and shows as its number.
func label[T ~uint8](c *codec, value *T) {
	if stored := c.number(uint64(*value)); stored > math.MaxUint8 {
		c.fail(fmt.Errorf("%d is too large for a %T", stored, *value))
	} else if c.decoding {
		*value = T(stored)
	}
}

// decisive stores an enum that decides what other events mean. A value that has
// no name here is kept, but makes the trace incomplete.
func decisive[T ~uint8](c *codec, value *T, names enum.Names[T]) {
	if label(c, value); !names.Has(*value) {
		c.met |= unknownValue
	}
}

// list stores a slice, each of whose elements must take at least a byte.
func list[T any](c *codec, values *[]T, code func(*T)) {
	if n := c.length(len(*values)); c.decoding && n > 0 {
		*values = make([]T, n)
	}
	for i := range *values {
		code(&(*values)[i])
	}
}

func (c *codec) flags(values ...*bool) {
	var bits uint64
	for i, value := range values {
		if *value {
			bits |= 1 << i
		}
	}
	if bits = c.number(bits); c.decoding {
		for i, value := range values {
			*value = bits&(1<<i) != 0
		}
	}
}

func (c *codec) span(r *Range) {
	delta(c, &r.Start, 0)
	delta(c, &r.End, r.Start)
}

// wall keeps the offset from UTC, so that a report shows the traced host's
// clock wherever it is made.
func (c *codec) wall(t *time.Time) {
	if c.pastEnd() {
		return
	}
	seconds, nanoseconds := t.Unix(), t.Nanosecond()
	_, offset := t.Zone()
	integers(c, &seconds)
	integers(c, &nanoseconds, &offset)
	if c.decoding {
		*t = time.Unix(seconds, int64(nanoseconds)).UTC()
		if offset != 0 {
			*t = t.In(time.FixedZone("", offset))
		}
	}
}
