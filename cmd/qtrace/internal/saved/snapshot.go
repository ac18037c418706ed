package saved

import (
	"fmt"
	"time"
)

// window returns the two moments as [analysis.Options] take them. A snapshot may be days younger
// than its trace, so there an offset counts from, and a time of day is near, the snapshot's own start.
func (f *file) window(from, to Moment) (begin, end time.Duration, err error) {
	s := f.snapshot
	if s == nil {
		return window(from, to, f.start.Wall)
	}
	start := f.start.Wall.Add(s.From)
	if begin, end, err = window(from, to, start); err != nil {
		return 0, 0, err
	}
	if end == time.Nanosecond {
		return 0, 0, fmt.Errorf("--to is not after the start of the snapshot, %s", start.Format("2006-01-02 15:04:05.000 -0700"))
	}
	if end > 0 {
		end += s.From
	}
	return s.From + begin, end, nil
}
