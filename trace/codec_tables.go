package trace

import (
	"errors"
	"slices"
)

// tableBudget bounds the memory that interned strings and stacks take. Writer
// and reader count alike, so both empty their tables after the same event.
const (
	tableBudget = 16 << 20
	entryCost   = 48 // charged for each string, stack and frame
)

// A definition is one of these tags, a length, and the value, which takes the
// next place in its table.
const (
	stringTag = 62
	stackTag  = 63
)

// A string or a stack is stored as one of these references.
const (
	refNone    = iota // "" or nil
	refLiteral        // format 1 only: the value follows, and takes the table's next place
	refTable          // plus a place in the table
)

type tables struct {
	tableCost int

	stringRefs  map[string]uint64 // when encoding
	stackRefs   map[*Stack]uint64
	definitions []byte // that must go before the event that is being encoded

	strings []string // when decoding
	stacks  []*Stack
	onStack func(*Stack) // may be nil
}

// trimTables comes before an event and its definitions.
func (c *codec) trimTables() {
	if c.tableCost > tableBudget {
		clear(c.stringRefs)
		clear(c.stackRefs)
		c.strings, c.stacks, c.tableCost = nil, nil, 0
	}
}

// moveToDefinitions takes the bytes from start on out of the event.
func (c *codec) moveToDefinitions(start int) {
	c.definitions = append(c.definitions, c.data[start:]...)
	c.data = c.data[:start]
}

func (c *codec) insertDefinitions(eventStart int) {
	if len(c.definitions) > 0 {
		c.data = slices.Insert(c.data, eventStart, c.definitions...)
		c.definitions = c.definitions[:0]
	}
}

func (c *codec) decodeDefinition(tag uint64) {
	if tag == stringTag {
		c.decodeText()
	} else {
		c.decodeStack()
	}
}

func (c *codec) texts(values ...*string) {
	for _, value := range values {
		if !c.decoding {
			c.number(c.textRef(*value))
		} else if ref := c.number(0); ref == refLiteral && c.format1 {
			*value = c.decodeText()
		} else {
			*value = lookUp(c, c.strings, ref)
		}
	}
}

// textRef defines a string that is new.
func (c *codec) textRef(text string) uint64 {
	ref, known := c.stringRefs[text]
	if known || text == "" {
		return ref
	}
	start := len(c.data)
	c.number(stringTag)
	c.length(len(text))
	c.data = append(c.data, text...)
	c.moveToDefinitions(start)
	ref = refTable + uint64(len(c.stringRefs))
	c.stringRefs[text] = ref
	c.tableCost += entryCost + len(text)
	return ref
}

func (c *codec) decodeText() string {
	n := c.length(0)
	text := string(c.data[c.position : c.position+n])
	c.position += n
	c.strings = append(c.strings, text)
	c.tableCost += entryCost + len(text)
	return text
}

func (c *codec) stack(stack **Stack) {
	if !c.decoding {
		c.number(c.stackRef(*stack))
	} else if ref := c.number(0); ref == refLiteral && c.format1 {
		*stack = c.decodeStack()
	} else {
		*stack = lookUp(c, c.stacks, ref)
	}
}

// stackRef defines a stack that is new.
func (c *codec) stackRef(stack *Stack) uint64 {
	ref, known := c.stackRefs[stack]
	if known || stack == nil {
		return ref
	}
	start := len(c.data)
	c.number(stackTag)
	c.withLength(stack.code)
	c.moveToDefinitions(start)
	ref = refTable + uint64(len(c.stackRefs))
	c.stackRefs[stack] = ref
	c.tableCost += entryCost * (1 + len(stack.Frames))
	return ref
}

func (c *codec) decodeStack() *Stack {
	stack := new(Stack)
	c.withLength(stack.code)
	c.stacks = append(c.stacks, stack)
	c.tableCost += entryCost * (1 + len(stack.Frames))
	if c.onStack != nil && c.err == nil {
		c.onStack(stack)
	}
	return stack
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
