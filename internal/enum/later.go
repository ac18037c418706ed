package enum

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"sync"
)

// Later numbers the names that only a later qtrace has, so that its JSON reports
// open and print as they were. It is safe for concurrent use.
type Later struct {
	mu    sync.Mutex
	names []string
}

// maxLater leaves the lower half of a byte to the values that qtrace defines.
const maxLater = 128

// Every format prints the name of a value as it is, so a name must need no escaping.
var plainName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,63}$`)

// Index returns the number of a name, from 0. Errors call the type what.
func (l *Later) Index(what, name string) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index := slices.Index(l.names, name); index >= 0 {
		return index, nil
	}
	if !plainName.MatchString(name) {
		return 0, fmt.Errorf("%.80q cannot be the name of any %s", name, what)
	}
	if len(l.names) == maxLater {
		return 0, fmt.Errorf("unknown %s %q, after %d other unknown ones; use a newer qtrace", what, name, maxLater)
	}
	l.names = append(l.names, name)
	return len(l.names) - 1, nil
}

// Name returns the name that has this number, if there is one.
func (l *Later) Name(index int) (string, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index < 0 || index >= len(l.names) {
		return "", false
	}
	return l.names[index], true
}

// ParseJSON is [Names.Parse] for a JSON string, but it also takes a name that it
// does not know. That gets a value from 255 downwards, which [Names.Name] turns
// back into the name. Parse and Has still do not know it.
func (n Names[T]) ParseJSON(data []byte, value *T) error {
	var name *string
	if err := json.Unmarshal(data, &name); err != nil || name == nil {
		return err
	}
	if index := slices.Index(n.names, *name); index >= 0 {
		*value = T(index)
		return nil
	}
	// A report on a later qtrace's recording has such a value as its number.
	if number, err := strconv.ParseUint(*name, 10, 8); err == nil {
		*value = T(number)
		return nil
	}
	index, err := n.later.Index(n.what, *name)
	if err == nil {
		*value = T(math.MaxUint8 - index)
	}
	return err
}
