package ledger

// retained holds ended things until there are too many, and then gives up the
// oldest, keeping longer those that a reader is more likely to look for.
type retained[T comparable] struct {
	plain, notable []T
}

func (r *retained[T]) push(value T, notable bool) {
	if notable {
		r.notable = append(r.notable, value)
	} else {
		r.plain = append(r.plain, value)
	}
}

// excess removes and returns one value if there are more than limit.
func (r *retained[T]) excess(limit int) (value T, ok bool) {
	if len(r.plain)+len(r.notable) <= limit {
		return value, false
	}
	// What has only just ended still gets late events, so some plain ones always stay.
	queue := &r.plain
	if len(r.plain) <= limit/4 {
		queue = &r.notable
	}
	value, (*queue)[0] = (*queue)[0], value
	*queue = (*queue)[1:]
	return value, true
}

func (r *retained[T]) all(yield func(T) bool) {
	for _, queue := range [][]T{r.plain, r.notable} {
		for _, value := range queue {
			if !yield(value) {
				return
			}
		}
	}
}
