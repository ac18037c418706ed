package harness

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"qtrace/internal/need"
	"qtrace/test/guest"
)

// Mentions reports whether any line contains a word.
func Mentions(lines []string, word string) bool {
	return slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, word) })
}

// Eventually waits until check returns nil. The limit only catches hangs.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// Match returns an error unless text matches every pattern.
func Match(text string, patterns ...string) error {
	var missing []string
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			missing = append(missing, strconv.Quote(pattern))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return errors.New("no match for " + strings.Join(missing, ", ") + " in:\n" + text)
}

// Must ends the test on an error: with a skip if the machine lacks something,
// otherwise with a failure.
func Must(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, guest.ErrUnavailable) {
		need.Skip(t, err.Error())
	} else if err != nil {
		t.Fatal(err)
	}
}

// Equal reports a difference as an error. Nil and empty are equal.
func Equal[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// ParseNumber reads a decimal number, or a hexadecimal one after 0x.
func ParseNumber(t testing.TB, text string) uint64 {
	t.Helper()
	n, err := strconv.ParseUint(text, 0, 64)
	Must(t, err)
	return n
}

// RequirePassed checks that no test of a -run pattern has been renamed away.
func RequirePassed(t *testing.T, out, names string) {
	t.Helper()
	for name := range strings.SplitSeq(names, "|") {
		if !strings.Contains(out, "--- PASS: "+name) {
			t.Errorf("%s did not run:\n%s", name, out)
		}
	}
}
