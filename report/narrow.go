package report

import "qtrace/trace"

// Narrow returns r as if the analysis had kept only these kinds of buffer, for
// when the events are gone. The timeline stays as it is. The result shares
// memory with r.
func (r *Report) Narrow(kinds []trace.Kind) *Report {
	if len(kinds) == 0 {
		return r
	}
	narrowed := *r
	for _, s := range sections {
		if s.narrow != nil {
			s.narrow(&narrowed, r, kinds)
		}
	}
	return &narrowed
}

// traceID tells the traces of a merged report apart, as far as they can be.
type traceID struct {
	host string
	rank int
}

type processID struct {
	traceID
	pid int
}
