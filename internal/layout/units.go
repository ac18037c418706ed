package layout

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Count gives n with commas between its thousands.
func Count[T int | uint64](n T) string {
	digits := fmt.Sprint(n)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Plural gives n and a noun that agrees with it.
func Plural[T int | uint64](n T, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "s"), strings.HasSuffix(noun, "sh"):
		noun += "es"
	default:
		noun += "s"
	}
	return Count(n) + " " + noun
}

// Bytes gives a size in binary units, such as "512 KiB".
func Bytes(n uint64) string {
	return scaled(float64(n), 1024, "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
}

// Duration gives a time such as "14 µs" or "1.2 s".
func Duration(d time.Duration) string {
	if d >= 10*time.Minute {
		return d.Round(time.Second).String()
	}
	return scaled(float64(d), 1000, "ns", "µs", "ms", "s")
}

// scaled keeps one decimal below ten, and none above.
func scaled(value, step float64, units ...string) string {
	for value >= step-0.5 && len(units) > 1 {
		value, units = value/step, units[1:]
	}
	decimals := 0
	if value < 9.95 {
		decimals = 1
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', decimals, 64), ".0") + " " + units[0]
}
