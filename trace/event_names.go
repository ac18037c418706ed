package trace

import "qtrace/internal/fields"

// EventNames returns the name of each type of event, as the event formats write it.
func EventNames() []string {
	names := []string{Describe(new(Fault), new(fields.List))}
	for _, create := range eventTypes {
		if create != nil {
			names = append(names, Describe(create(), new(fields.List)))
		}
	}
	return names
}
