package top

import "strings"

type key uint8

const (
	keyUp key = iota + 1
	keyDown
	keyPageUp
	keyPageDown
	keyHome
	keyEnd
	keyEnter
	keyBack
	keySort
	keyReverse
	keySuspend
	keyQuit
)

// keys has what terminals send, in both of their cursor-key modes.
var keys = map[string]key{
	"k": keyUp, "\x1b[A": keyUp, "\x1bOA": keyUp,
	"j": keyDown, "\x1b[B": keyDown, "\x1bOB": keyDown,
	"\x1b[5~": keyPageUp, "\x1b[6~": keyPageDown, " ": keyPageDown,
	"g": keyHome, "\x1b[H": keyHome, "\x1bOH": keyHome, "\x1b[1~": keyHome,
	"G": keyEnd, "\x1b[F": keyEnd, "\x1bOF": keyEnd, "\x1b[4~": keyEnd,
	"\r": keyEnter, "\n": keyEnter, "l": keyEnter, "\x1b[C": keyEnter, "\x1bOC": keyEnter,
	"\x1b": keyBack, "\x7f": keyBack, "h": keyBack, "\x1b[D": keyBack, "\x1bOD": keyBack,
	"s": keySort, "r": keyReverse,
	"\x1a": keySuspend,
	"q":    keyQuit, "\x03": keyQuit, "\x04": keyQuit,
}

// parseKeys splits what one read returned, and drops the keys that mean nothing here.
func parseKeys(input string) []key {
	var pressed []key
	for input != "" {
		size := 1
		if strings.HasPrefix(input, "\x1b[") || strings.HasPrefix(input, "\x1bO") {
			// A sequence ends with its first byte from @ to ~ (ECMA-48, 5.4).
			size = len(input)
			if end := strings.IndexFunc(input[2:], func(r rune) bool { return '@' <= r && r <= '~' }); end >= 0 {
				size = 3 + end
			}
		}
		if k, known := keys[input[:size]]; known {
			pressed = append(pressed, k)
		}
		input = input[size:]
	}
	return pressed
}
