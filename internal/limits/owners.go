package limits

// Owners bounds the owners of live processes, those of ended ones, and the sums of the rest, each.
const Owners = 1 << 13

// What a report says once a limit has cost its owners some detail.
var (
	OwnersWarning       = Warning("past %s owners the rest are summed up, without their pid or their call site; the totals are exact", Owners)
	MergedOwnersWarning = Warning("past %s owners a merged report sums up the rest by call site; the totals are exact", Merged)
)
