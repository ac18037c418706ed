package main

import (
	"encoding"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"strconv"
	"strings"
)

// valueError is a flag's own message for a bad value, which is complete as it is.
type valueError struct{ error }

// parsedValue is a flag that a function reads.
type parsedValue struct {
	text  string
	parse func(string) error
}

func (v *parsedValue) String() string { return v.text }
func (*parsedValue) Type() string     { return "string" }

func (v *parsedValue) Set(text string) error {
	if err := v.parse(text); err != nil {
		return valueError{err}
	}
	v.text = text
	return nil
}

// named is a pointer to an enum.
type named[T any] interface {
	*T
	encoding.TextUnmarshaler
	fmt.Stringer
}

// nameValue is a flag that takes one name of an enum.
func nameValue[T any, P named[T]](value P) *parsedValue {
	return &parsedValue{value.String(), func(text string) error { return value.UnmarshalText([]byte(text)) }}
}

// namesValue is a flag that takes names with commas between them, and may be repeated.
func namesValue[T comparable, P named[T]](values *[]T) *parsedValue {
	return &parsedValue{parse: func(text string) error {
		for name := range strings.SplitSeq(text, ",") {
			if name = strings.TrimSpace(name); name == "" {
				return fmt.Errorf("%q has an empty name", text)
			}
			for _, own := range ownNames(name) {
				var value, none T
				if P(&value).UnmarshalText([]byte(own)) != nil || value == none {
					return P(&value).UnmarshalText([]byte(name)) // the error has what was typed
				}
				if !slices.Contains(*values, value) {
					*values = append(*values, value)
				}
			}
		}
		return nil
	}}
}

// pidsValue is a flag that takes process ids with commas or spaces between
// them, as pgrep and pidof print them, and may be repeated.
func pidsValue(pids *[]int) *parsedValue {
	return &parsedValue{parse: func(text string) error {
		words := strings.Fields(strings.ReplaceAll(text, ",", " "))
		if len(words) == 0 {
			return errors.New("no process id given")
		}
		for _, word := range words {
			pid, err := strconv.ParseInt(word, 10, 32)
			if err != nil || pid <= 0 {
				return fmt.Errorf("%q is not a process id", word)
			}
			*pids = append(*pids, int(pid))
		}
		return nil
	}}
}

// ringSizeValue is a flag that takes a power of two in bytes, KiB, MiB or GiB.
func ringSizeValue(size *int) *parsedValue {
	return &parsedValue{fmt.Sprintf("%dM", *size>>20), func(text string) error {
		const largest = 1 << 30
		digits, shift := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(text)), "B"), "I"), 0
		for i, unit := range []string{"K", "M", "G"} {
			if rest, ok := strings.CutSuffix(digits, unit); ok && shift == 0 {
				digits, shift = rest, 10*(i+1)
			}
		}
		n, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 31)
		if n <<= shift; err != nil || bits.OnesCount64(n) != 1 || n < uint64(os.Getpagesize()) || n > largest {
			return fmt.Errorf("%q is not a power of two from %dK to 1G", text, os.Getpagesize()>>10)
		}
		*size = int(n)
		return nil
	}}
}
