package report

import (
	"slices"
	"time"

	"qtrace/internal/limits"
	"qtrace/trace"
)

// Host describes the traced machine.
type Host struct {
	Name        string `json:"name"`
	Kernel      string `json:"kernel"`
	Arch        string `json:"arch"`
	PageSize    uint64 `json:"page_size"`
	THP         string `json:"thp"`
	MaxMapCount int    `json:"max_map_count"`
}

// Device is an RDMA device that a traced process used.
type Device struct {
	Host   string `json:"host"`
	Name   string `json:"name"`
	Driver string `json:"driver"`
	Node   int    `json:"node"` // NUMA node; -1 if unknown
}

// Library is libibverbs or a provider, as a traced process loaded it.
type Library struct {
	Path     string `json:"path"`
	BuildID  string `json:"build_id"`
	Provider bool   `json:"provider"`
}

// sessionMerger merges what reports say of their traces as a whole.
type sessionMerger struct {
	sum        *Report
	end        time.Time
	devices    map[Device]bool
	incomplete sharedRemarks
	warnings   *sharedRemarks
}

func mergeSession(warnings *sharedRemarks) sectionMerger {
	m := &sessionMerger{devices: map[Device]bool{}, warnings: warnings}
	return sectionMerger{m.add, m.fill}
}

func (m *sessionMerger) add(r *Report) {
	if m.sum == nil {
		m.end = r.Start
		m.sum = &Report{
			Schema: Schema, Complete: true, CommandStatus: -1, Version: r.Version, Mode: r.Mode, Latency: true, Start: r.Start,
			Host: r.Host, Rank: -1, Scope: r.Scope,
		}
	}
	s, name := m.sum, traceName(r)
	s.Complete = s.Complete && r.Complete
	s.Latency = s.Latency && r.Latency
	s.Hooks = max(s.Hooks, r.Hooks)
	s.Lost += r.Lost
	s.LostFaults += r.LostFaults
	if s.CommandStatus <= 0 {
		s.CommandStatus = max(s.CommandStatus, r.CommandStatus)
	}
	// A gate must still see a mode that this qtrace does not know.
	if s.Mode == trace.ModeList || !isKnownMode(r.Mode) {
		s.Mode = r.Mode
	}
	if r.Start.Before(s.Start) {
		s.Start = r.Start
	}
	if end := r.Start.Add(r.Duration); end.After(m.end) {
		m.end = end
	}
	m.incomplete.add(name, r.Incomplete...)
	m.warnings.add(name, r.Warnings...)
	if !sameScope(r.Scope, s.Scope) {
		m.warnings.add(name, "its report was narrowed in another way than the first")
	}
	// The merged report has the first one's scope, and a gate takes that for what was looked at.
	if !covers(r.Scope, s.Scope) {
		s.Complete = false
		m.incomplete.add(name, "its report leaves out what the first one has")
	}
	for _, device := range r.Devices {
		if !m.devices[device] {
			m.devices[device] = true
			s.Devices = append(s.Devices, device)
		}
	}
	for _, library := range r.Libraries {
		s.Libraries = limits.AppendNew(s.Libraries, library)
	}
}

// fill overwrites all of merged, so this section comes first.
func (m *sessionMerger) fill(merged *Report) {
	*merged = *m.sum
	merged.Duration = m.end.Sub(merged.Start)
	merged.Incomplete, merged.Warnings = m.incomplete.describe(), m.warnings.describe()
	merged.Devices, merged.Libraries = listOf(merged.Devices), listOf(merged.Libraries)
}

func narrowSession(narrowed, whole *Report, kinds []trace.Kind) {
	narrowed.Scope.Kinds = listOf(kinds)
	saved := func(kind trace.Kind) bool {
		return len(whole.Scope.Kinds) == 0 || slices.Contains(whole.Scope.Kinds, kind)
	}
	if missing := slices.DeleteFunc(slices.Clone(kinds), saved); len(missing) > 0 {
		narrowed.Complete = false
		narrowed.Incomplete = append(listOf(whole.Incomplete), "the report was saved without kind "+joinNames(missing, ", "))
	}
}

// isKnownMode is false for a mode that a newer qtrace wrote.
func isKnownMode(mode trace.Mode) bool {
	return new(trace.Mode).UnmarshalText([]byte(mode.String())) == nil
}

// covers reports whether wide keeps all that narrow keeps. Process ids differ between traces anyway.
func covers(wide, narrow Scope) bool {
	return keepsAll(wide.Kinds, narrow.Kinds) && keepsAll(wide.Verbs, narrow.Verbs) && coversDevices(wide, narrow) && wide.workloads().Covers(narrow.workloads()) &&
		wide.From <= narrow.From && (wide.To == 0 || narrow.To != 0 && narrow.To <= wide.To)
}

func keepsAll[T comparable](wide, narrow []T) bool {
	return len(wide) == 0 || len(narrow) > 0 && !slices.ContainsFunc(narrow, func(value T) bool { return !slices.Contains(wide, value) })
}
