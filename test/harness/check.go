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

func Mentions(lines []string, word string) bool {
	return slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, word) })
}

// Eventually waits until check has no complaint. The limit only catches hangs.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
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

func Equal[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func ParseNumber(t testing.TB, text string) uint64 {
	t.Helper()
	n, err := strconv.ParseUint(text, 0, 64)
	Must(t, err)
	return n
}
