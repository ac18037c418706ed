package snapshot

import (
	"reflect"
	"unsafe"

	"qtrace/trace"
)

// A footprint says where the memory of one type of event is.
type footprint struct {
	bytes int
	texts []int // the indexes of its string fields
	stack int   // the index of its stack, or -1
}

// scale weighs events, of any type.
type scale map[reflect.Type]*footprint

// weigh returns the bytes of an event without its stack, which others may share.
func (s scale) weigh(event trace.Event) (bytes int, stack *trace.Stack) {
	value := reflect.ValueOf(event).Elem()
	f := s[value.Type()]
	if f == nil {
		f = footprintOf(value.Type())
		s[value.Type()] = f
	}
	bytes = f.bytes
	for _, i := range f.texts {
		bytes += value.Field(i).Len()
	}
	if f.stack >= 0 {
		stack, _ = reflect.TypeAssert[*trace.Stack](value.Field(f.stack))
	}
	return bytes, stack
}

func footprintOf(t reflect.Type) *footprint {
	f := &footprint{bytes: int(t.Size()), stack: -1}
	for i := range t.NumField() {
		if field := t.Field(i); field.Type.Kind() == reflect.String {
			f.texts = append(f.texts, i)
		} else if field.Type == reflect.TypeFor[*trace.Stack]() && field.IsExported() {
			f.stack = i
		}
	}
	return f
}

// stackBytes leaves out the names, which the tracer shares between stacks.
func stackBytes(stack *trace.Stack) int {
	return int(unsafe.Sizeof(*stack)) + len(stack.Frames)*int(unsafe.Sizeof(trace.Frame{}))
}
