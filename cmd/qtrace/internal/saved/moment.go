package saved

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"qtrace/internal/spelling"
)

// Moment is a point in a recording: a time since its start, a time of day on
// the traced host, or a date and time, which without a zone is that host's too.
// The zero value is no limit.
type Moment struct {
	text  string
	since func(start time.Time) time.Duration
}

func (m Moment) String() string { return m.text }

var (
	clockLayouts = []string{time.TimeOnly, "15:04", "3:04:05PM", "3:04:05 PM", "3:04PM", "3:04 PM"}
	// An abbreviation such as CST names several zones, and is refused.
	zoneLayouts = []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " Z07"}
	dateMark    = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)T`)
)

// UnmarshalText accepts 1.5s, 14:03:07.25, 2025-06-01 14:03:07 and 2025-06-01T14:03:07Z.
func (m *Moment) UnmarshalText(text []byte) error {
	m.text = string(text)
	if offset, err := time.ParseDuration(spelling.Duration(m.text)); err == nil && offset >= 0 {
		m.since = func(time.Time) time.Duration { return offset }
		return nil
	}
	clean := strings.Join(strings.Fields(strings.ToUpper(m.text)), " ")
	clean = dateMark.ReplaceAllString(strings.Replace(clean, "UTC", "Z", 1), "$1 ")
	for _, clockLayout := range clockLayouts {
		if clock, err := time.Parse(clockLayout, clean); err == nil {
			m.since = func(start time.Time) time.Duration { return untilClock(start, clock) }
			return nil
		}
		for _, zoneLayout := range zoneLayouts {
			layout := time.DateOnly + " " + clockLayout + zoneLayout
			if _, err := time.Parse(layout, clean); err == nil {
				m.since = func(start time.Time) time.Duration {
					instant, _ := time.ParseInLocation(layout, clean, start.Location()) // it parsed above
					return instant.Sub(start)
				}
				return nil
			}
		}
	}
	return fmt.Errorf("%q is not a time; give one since the start (1.5s), of day (14:03:07.25), or in full (2025-06-01 14:03:07 +0200)", text)
}

// untilClock takes the time of day that is nearest to start, which may lie past midnight.
func untilClock(start, clock time.Time) time.Duration {
	const day = 24 * time.Hour
	year, month, date := start.Date()
	offset := time.Date(year, month, date, clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), start.Location()).Sub(start)
	return offset - offset.Round(day)
}

// window returns the two moments as [analysis.Options] take them.
func window(from, to Moment, start time.Time) (begin, end time.Duration, err error) {
	if from.since != nil {
		begin = from.since(start)
	}
	if to.since == nil {
		return max(begin, 0), 0, nil
	}
	if end = to.since(start); from.since != nil && end <= begin {
		return 0, 0, fmt.Errorf("--to %s is not after --from %s", to, from)
	}
	return max(begin, 0), max(end, 1), nil // an end of 0 would mean no limit
}
