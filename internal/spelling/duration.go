package spelling

import (
	"regexp"
	"strings"
)

var (
	letters = regexp.MustCompile(`\pL+`)
	units   = map[string]string{
		"usec": "us", "msec": "ms", "sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h",
	}
)

// Duration rewrites "2 min" or "10S" as time.ParseDuration takes them.
func Duration(text string) string {
	words := strings.Fields(strings.ToLower(text))
	for i, word := range words {
		words[i] = letters.ReplaceAllStringFunc(word, func(unit string) string {
			if short, ok := units[strings.TrimSuffix(unit, "s")]; ok {
				return short
			}
			return unit
		})
	}
	return unitGap.ReplaceAllString(strings.Join(words, " "), "$1")
}

// unitGap leaves a space between two numbers, so that "1 5s" is not read as 15 seconds.
var unitGap = regexp.MustCompile(` ?(\pL+) ?`)
