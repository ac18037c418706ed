package limits

// The limits of one address space.
const (
	// Prefaults bounds the populated or pinned ranges that wait for a name. Half of them stay when it is reached.
	Prefaults = 1 << 14
	// Mappings is how many there may be before neighbours are joined, as the kernel joins them at once.
	Mappings = 1 << 14
)

// What a report says once one of them may have cost a buffer some detail.
var (
	PrefaultsWarning = Warning("some populate or pin faults may count as other faults: only %s ranges of a process wait for a buffer to be named", Prefaults)
	MappingsWarning  = Warning("past %s mappings of a process neighbours are joined, so dontfork-spill may take a buffer's own mapping for part of a pool", Mappings)
)
