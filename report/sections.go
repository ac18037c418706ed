package report

import "qtrace/trace"

// A section is one part of a report. Its file has its types, and says how
// they are merged and narrowed.
type section struct {
	// merge starts a merge. The section adds to warnings when a limit costs it detail.
	merge func(warnings *sharedRemarks) sectionMerger
	// narrow may be nil. narrowed starts as a shallow copy of whole, so its
	// lists must be replaced and not changed in place.
	narrow func(narrowed, whole *Report, kinds []trace.Kind)
}

// A sectionMerger holds one section's sums during a merge.
type sectionMerger struct {
	add func(r *Report)
	// fill may be called again after further adds, so it hands out copies.
	fill func(merged *Report)
}

// A section may read what those before it have filled in or narrowed.
var sections = []section{
	{mergeSession, narrowSession},
	{mergeWarming, nil},
	{mergeFailures, nil},
	{mergeLacks, narrowLacks},
	{mergeStalls, nil},
	{mergeTime, nil},
	{mergeMadvise, nil},
	{mergeForkProtection, nil},
	{mergeCrashes, nil},
	{mergeProcesses, narrowProcesses},
	{mergeBuffers, narrowBuffers},
	{mergeOwners, narrowOwners},
	{mergeOwnerSamples, nil},
	{mergePinned, nil},
	{mergeFindings, narrowFindings},
	{mergeRanks, narrowRanks},
	{mergeTimeline, narrowTimeline},
	{mergeSamples, narrowSamples},
}
