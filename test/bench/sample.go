package main

import (
	"fmt"
	"slices"
)

// sample holds a figure from each round.
type sample []float64

func (s sample) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)]
}

func (s sample) median() float64 { return s.quantile(0.5) }

// less pairs the rounds, so that a slow minute of the machine cancels out.
func (s sample) less(other sample) sample {
	difference := slices.Clone(s)
	for i := range difference {
		difference[i] -= other[i]
	}
	return difference
}

// format gives the median, and the quartiles in brackets.
func (s sample) format(decimals int, unit string) string {
	return fmt.Sprintf("%.[1]*[2]f %[3]s (%.[1]*[4]f to %.[1]*[5]f)", decimals, s.median(), unit, s.quantile(0.25), s.quantile(0.75))
}
