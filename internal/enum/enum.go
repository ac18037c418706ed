// Package enum gives small integer types their names.
package enum

import (
	"math"
	"slices"
	"strconv"

	"qtrace/internal/spelling"
)

// Names holds the names of the values 0, 1, 2 and so on.
type Names[T ~uint8] struct {
	what  string
	names []string
	later *Later
}

// New returns the names of a type, which errors call what.
func New[T ~uint8](what string, names ...string) Names[T] {
	return Names[T]{what, names, new(Later)}
}

// Has reports whether value has a name.
func (n Names[T]) Has(value T) bool { return int(value) < len(n.names) }

// Name returns the name of value, or its number if it has none.
func (n Names[T]) Name(value T) string {
	if n.Has(value) {
		return n.names[value]
	}
	if name, ok := n.later.Name(math.MaxUint8 - int(value)); ok {
		return name
	}
	return strconv.Itoa(int(value))
}

// Parse stores the value that has this name, in any letter case.
func (n Names[T]) Parse(name []byte, value *T) error {
	index := spelling.Index(n.names, string(name))
	if index < 0 {
		named := slices.DeleteFunc(slices.Clone(n.names), func(name string) bool { return name == "" })
		return spelling.Unknown(n.what, string(name), named)
	}
	*value = T(index)
	return nil
}
