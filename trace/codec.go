package trace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

var errShortEvent = errors.New("an event runs past the end of its block")

// A codec moves values between events and the bytes of a block. The same calls
// serve both directions, so the two cannot come to disagree. Encoding never
// stores through the pointers that it is given.
//
// An event is its tag, its header, the length of its fields, and the fields.
// All that later events depend on lies outside that length: the header, and the
// strings and stacks, which are defined before the event. So a reader can skip
// the fields that it does not know, or all of them.
//
// Format 1 is only decoded. It has no lengths, and defines strings and stacks
// inside the events.
type codec struct {
	decoding bool
	format1  bool
	data     []byte
	position int // in data, when decoding
	end      int // of the fields that are being decoded, or noEnd
	err      error
	met      unknown

	last      Header // of the previous event
	lastFault Fault
	fault     Fault // the one that decode hands out

	tables
}

const noEnd = -1

// unknown is a set of the things in a recording that only a later qtrace knows.
type unknown uint8

const (
	unknownEvent unknown = 1 << iota
	unknownField
	unknownValue
)

func newEncoder() codec {
	return codec{end: noEnd, tables: tables{stringRefs: map[string]uint64{}, stackRefs: map[*Stack]uint64{}}}
}

func newDecoder(version uint32) codec {
	return codec{decoding: true, format1: version == 1, end: noEnd}
}

func (c *codec) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *codec) encode(event Event) {
	c.trimTables()
	start := len(c.data)
	if fault, ok := event.(*Fault); ok {
		c.encodeFault(fault)
	} else if tag, known := eventTags[reflect.TypeOf(event)]; known {
		c.encodeAs(tag, event.(storedEvent))
	} else {
		c.fail(fmt.Errorf("a recording cannot hold a %T", event))
	}
	c.insertDefinitions(start)
}

func (c *codec) encodeAs(tag uint64, event storedEvent) {
	c.number(tag)
	c.header(event.Head())
	c.withLength(event.code)
}

// decode returns nil for an event that it skipped.
func (c *codec) decode() Event {
	c.trimTables()
	tag := c.number(0)
	for (tag == stringTag || tag == stackTag) && !c.format1 && c.err == nil {
		c.decodeDefinition(tag)
		tag = c.number(0)
	}
	if tag&^faultBits == faultTag {
		return c.decodeFault(tag)
	}
	if tag < uint64(len(eventTypes)) && eventTypes[tag] != nil {
		event := eventTypes[tag]()
		c.header(event.Head())
		c.withLength(event.code)
		return event
	}
	if c.format1 {
		c.fail(fmt.Errorf("unknown event type %d", tag))
	}
	c.header(new(Header))
	skipped := c.length(0)
	c.position += skipped
	c.met |= unknownEvent
	return nil
}

func (c *codec) header(h *Header) {
	delta(c, &h.Time, c.last.Time)
	delta(c, &h.PID, c.last.PID)
	delta(c, &h.TID, h.PID)
	c.last = *h
}

// withLength stores fields after their length. In decoding, those that an
// earlier qtrace did not write stay zero, and those that a later one added are skipped.
func (c *codec) withLength(code func(*codec)) {
	switch {
	case !c.decoding:
		start := len(c.data)
		code(c)
		c.insertLength(start)
	case c.format1:
		code(c)
	default:
		block, length := c.data, c.length(0)
		c.end = c.position + length
		c.data = block[:c.end]
		code(c)
		if !allZero(c.data[c.position:]) {
			c.met |= unknownField
		}
		c.data, c.position = block, c.end
	}
	c.end = noEnd
}

// insertLength puts the number of bytes from start on before them.
func (c *codec) insertLength(start int) {
	var length [binary.MaxVarintLen64]byte
	c.data = slices.Insert(c.data, start, binary.AppendUvarint(length[:0], uint64(len(c.data)-start))...)
}

// endOfFormat1 follows the last field that an event had in format 1.
func (c *codec) endOfFormat1() {
	if c.format1 {
		c.end = c.position
	}
}

// pastEnd reports whether the writer did not have the field that is next to be decoded.
func (c *codec) pastEnd() bool { return c.position == c.end }

func allZero(data []byte) bool {
	return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 })
}
