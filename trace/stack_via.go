package trace

import (
	"slices"
	"strings"

	"qtrace/internal/middleware"
)

// Via names the libraries between the application's call site and libibverbs,
// outermost first, as in "MPI, UCX". It is "" for a direct call and for a nil stack.
// It looks at each frame, so keep the result where it is needed often.
func (s *Stack) Via() string {
	if s == nil || s.Site < 0 || s.Site >= len(s.Frames) {
		return ""
	}
	var names []string
	// The site is itself a library's frame if unwinding got no further.
	for _, frame := range slices.Backward(s.Frames[:s.Site+1]) {
		if name := middleware.Of(frame.File, frame.Function); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}
