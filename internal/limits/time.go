package limits

// The limits of the account of time. Its totals by kind and by reason are exact whatever they cut.
const (
	Delays     = 20      // in the ranking
	TimeListed = 100     // threads, and call sites, in a report
	TimeRows   = 1 << 13 // combinations of thread, kind, call site and reason
	TimeSteps  = 1 << 9  // of the time axis
	TimeSlices = 1 << 15 // steps that are not empty, in all rows
)
