package main

import "testing"

func TestParseSize(t *testing.T) {
	for text, want := range map[string]uint64{
		"4096": 4096, "64k": 64 << 10, "256M": 256 << 20, "256 MiB": 256 << 20, "256mb": 256 << 20, "1.5G": 3 << 29, "1T": 1 << 40, "7B": 7,
		"": 0, "0": 0, "-1": 0, "M": 0, "1X": 0, "1e3": 0, "0.1": 0, "99999999999T": 0,
	} {
		if got, err := parseSize(text); got != want || (err == nil) != (want > 0) {
			t.Errorf("%q gives %d and %v, want %d", text, got, err, want)
		}
	}
}
