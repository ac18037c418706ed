package alloctest

import (
	"fmt"
	"os"
	"strings"
)

// mapping is a line of /proc/self/maps.
type mapping struct {
	start, end  uintptr
	permissions string
	path        string
}

func readMappings() (mappings []mapping, err error) {
	text, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		var m mapping
		fields := strings.Fields(line)
		if _, err := fmt.Sscanf(line, "%x-%x %s", &m.start, &m.end, &m.permissions); err != nil || len(fields) < 5 {
			return nil, fmt.Errorf("/proc/self/maps has the line %q", line)
		}
		m.path = strings.Join(fields[5:], " ")
		mappings = append(mappings, m)
	}
	return mappings, nil
}
