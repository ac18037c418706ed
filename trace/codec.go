package trace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"qtrace/internal/enum"
)

// tableBudget bounds the memory that interned strings and stacks take. Writer
// and reader count alike, so both empty their tables after the same event.
const (
	tableBudget = 16 << 20
	entryCost   = 48 // charged for each string, stack and frame
)

// A string or a stack is stored as one of these references.
const (
	refNone    = iota // "" or nil
	refLiteral        // the value follows, and takes the table's next place
	refTable          // plus a place in the table
)

var errShortEvent = errors.New("an event runs past the end of its block")

// A codec moves values between events and the bytes of a block. The same calls
// serve both directions, so the two cannot come to disagree. Encoding never
// stores through the pointers that it is given.
type codec struct {
	decoding bool
	data     []byte
	position int // in data, when decoding
	err      error

	last      Header // of the previous event
	lastFault Fault

	tableCost  int
	stringRefs map[string]uint64 // when encoding
	stackRefs  map[*Stack]uint64
	strings    []string // when decoding
	stacks     []*Stack
	fault      Fault // the one that decode hands out
}

func (c *codec) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *codec) trimTables() {
	if c.tableCost > tableBudget {
		clear(c.stringRefs)
		clear(c.stackRefs)
		c.strings, c.stacks, c.tableCost = nil, nil, 0
	}
}

// number encodes value, or ignores it and decodes one. It returns what is stored.
func (c *codec) number(value uint64) uint64 {
	if !c.decoding {
		c.data = binary.AppendUvarint(c.data, value)
		return value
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

// named refuses a value that has no name, which a consumer might use as an index.
func named[T ~uint8](c *codec, value *T, names enum.Names[T]) {
	stored := c.number(uint64(*value))
	// A value without a name is called by its number, and no name starts with a digit.
	if name := names.Name(T(stored)); stored > 0xff || name != "" && '0' <= name[0] && name[0] <= '9' {
		c.fail(fmt.Errorf("unknown %T %d", *value, stored))
	} else if c.decoding {
		*value = T(stored)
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

func (c *codec) texts(values ...*string) {
	for _, value := range values {
		if c.decoding {
			*value = c.decodeText()
		} else {
			c.encodeText(*value)
		}
	}
}

func (c *codec) encodeText(text string) {
	if ref, known := c.stringRefs[text]; known || text == "" {
		c.number(ref)
		return
	}
	c.number(refLiteral)
	c.length(len(text))
	c.data = append(c.data, text...)
	c.stringRefs[text] = refTable + uint64(len(c.stringRefs))
	c.tableCost += entryCost + len(text)
}

func (c *codec) decodeText() string {
	ref := c.number(0)
	if ref != refLiteral {
		return lookUp(c, c.strings, ref)
	}
	n := c.length(0)
	text := string(c.data[c.position : c.position+n])
	c.position += n
	c.strings = append(c.strings, text)
	c.tableCost += entryCost + len(text)
	return text
}

func lookUp[T any](c *codec, table []T, ref uint64) (none T) {
	if ref == refNone {
		return none
	}
	if ref-refTable >= uint64(len(table)) {
		c.fail(errors.New("an event refers to a string or stack that was never defined"))
		return none
	}
	return table[ref-refTable]
}

func (c *codec) stack(stack **Stack) {
	if c.decoding {
		if ref := c.number(0); ref != refLiteral {
			*stack = lookUp(c, c.stacks, ref)
			return
		}
		*stack = new(Stack)
		c.stacks = append(c.stacks, *stack)
	} else {
		if ref, known := c.stackRefs[*stack]; known || *stack == nil {
			c.number(ref)
			return
		}
		c.number(refLiteral)
		c.stackRefs[*stack] = refTable + uint64(len(c.stackRefs))
	}
	s := *stack
	integers(c, &s.Site)
	if n := c.length(len(s.Frames)); c.decoding && n > 0 {
		s.Frames = make([]Frame, n)
	}
	for i := range s.Frames {
		frame := &s.Frames[i]
		c.texts(&frame.Function, &frame.File)
		integers(c, &frame.Offset)
	}
	c.tableCost += entryCost * (1 + len(s.Frames))
}
