package spelling

import (
	"strings"
	"testing"
)

var names = []string{"", "ls", "run", "attach", "verify", "version", "post_send", "stale-pin"}

func TestIndex(t *testing.T) {
	for word, want := range map[string]int{
		"run": 2, "RUN": 2, " Run\r": 2, "POST-SEND": 6, "stale_pin": 7, "Stale  pin": 7, "ru": -1, "stalepin": -1,
	} {
		if got := Index(names, word); got != want {
			t.Errorf("%q is at %d, want %d", word, got, want)
		}
	}
}

func TestClosest(t *testing.T) {
	for word, want := range map[string]string{
		"atach": "attach", "ATTAHC": "attach", "rnu": "run", "sl": "ls", "stalepin": "stale-pin", "postsend": "post_send",
		"ver": "verify version", "stale": "stale-pin", "": "", "x": "", "top": "", strings.Repeat("run", 1<<20): "",
	} {
		if got := strings.Join(Closest(names, word), " "); got != want {
			t.Errorf("%.20q is close to %q, want %q", word, got, want)
		}
	}
}

func TestDuration(t *testing.T) {
	for text, want := range map[string]string{
		"10S": "10s", " 2 min ": "2m", "1 hour 30 Minutes": "1h30m", "495 µs": "495µs", "5 msec": "5ms", "1 5s": "1 5s", "3 days": "3days",
	} {
		if got := Duration(text); got != want {
			t.Errorf("%q becomes %q, want %q", text, got, want)
		}
	}
}
