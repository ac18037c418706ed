package ledger

// State holds what listeners keep of one buffer or address space, so that it
// is freed with it. Each listener uses a type of its own, which is the key.
type State struct {
	first *stateEntry
}

type stateEntry struct {
	value any // a pointer
	next  *stateEntry
}

// Find returns the T in s, or nil.
func Find[T any](s *State) *T {
	for entry := s.first; entry != nil; entry = entry.next {
		if value, ok := entry.value.(*T); ok {
			return value
		}
	}
	return nil
}

// Ensure returns the T in s, and adds a zero one if there is none.
func Ensure[T any](s *State) *T {
	value := Find[T](s)
	if value == nil {
		value = new(T)
		s.first = &stateEntry{value, s.first}
	}
	return value
}
