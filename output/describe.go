package output

import (
	"time"

	"qtrace/analysis"
	"qtrace/trace"
)

// describe replaces the fields with those of an event, and returns its type's name.
func (f *fields) describe(event trace.Event, about analysis.Attribution) string {
	*f = (*f)[:0]
	for _, family := range [...]func(*fields, trace.Event, analysis.Attribution) string{
		(*fields).memoryEvent, (*fields).bufferEvent, (*fields).processEvent, (*fields).sessionEvent,
	} {
		if name := family(f, event, about); name != "" {
			return name
		}
	}
	return "unknown"
}

func (f *fields) memoryEvent(event trace.Event, about analysis.Attribution) string {
	switch e := event.(type) {
	case *trace.Fault:
		f.buffer(about.Buffer)
		f.text("phase", about.Phase.String())
		f.text("cause", e.Cause.String())
		f.text("verb", e.Verb.String())
		f.duration(e.Duration)
		f.address("address", e.Address)
		f.text("mapping", e.Mapping)
		f.flag("code", e.Code)
		f.stack(e.Stack)
		return "fault"
	case *trace.Tally:
		f.count("faults", e.Faults)
		return "tally"
	case *trace.Map:
		f.span(e.Range)
		f.text("mapping", e.Name)
		f.count("huge_page_size", e.PageSize)
		f.flag("shared", e.Shared)
		f.flag("dontfork", e.DontFork)
		f.flag("found", e.Found)
		return "map"
	case *trace.Unmap:
		f.span(e.Range)
		f.text("call", e.Call.String())
		f.stack(e.Stack)
		return "unmap"
	case *trace.Move:
		f.span(e.From)
		f.address("to", e.To.Start)
		f.count("to_bytes", e.To.Bytes())
		return "move"
	case *trace.MapFailure:
		f.text("call", e.Call.String())
		f.count("bytes", e.Bytes)
		f.number("map_count", e.MapCount)
		f.stack(e.Stack)
		return "map-failure"
	case *trace.Advise:
		f.buffer(about.Buffer)
		f.text("advice", e.Advice.String())
		f.span(e.Range)
		f.errno(e.Errno)
		f.duration(e.Duration)
		f.text("call", e.Call.String())
		f.number("target", e.Target)
		f.stack(e.Stack)
		return "madvise"
	case *trace.Populate:
		f.buffer(about.Buffer)
		f.count("faults", e.Faults)
		f.duration(e.Duration)
		f.span(e.Range)
		f.text("call", e.Call.String())
		return "populate"
	case *trace.Pin:
		f.buffer(about.Buffer)
		f.count("faults", e.Faults)
		f.duration(e.Duration)
		f.span(e.Range)
		f.flag("writable", e.Writable)
		f.errno(e.Errno)
		f.stack(e.Stack)
		return "pin"
	}
	return ""
}

func (f *fields) bufferEvent(event trace.Event, about analysis.Attribution) string {
	switch e := event.(type) {
	case *trace.Buffer:
		f.buffer(about.Buffer)
		f.count("id", uint64(e.ID))
		f.name("device", e.Device)
		f.name("object", e.Object.String())
		*f = append(*f, field{key: "number", typ: numberField, number: int64(e.Number), inName: true})
		f.name("name", e.Name)
		f.span(e.Range)
		f.text("source", e.Source.String())
		f.text("backing", e.Backing.String())
		f.count("replaces", uint64(e.Replaces))
		f.flag("dontfork", e.DontFork)
		f.flag("found", e.Found)
		f.stack(e.Stack)
		return "buffer"
	case *trace.Release:
		f.buffer(about.Buffer)
		f.count("id", uint64(e.ID))
		f.stack(e.Stack)
		return "release"
	case *trace.Residency:
		f.buffer(about.Buffer)
		f.count("id", uint64(e.ID))
		f.count("pages", e.Pages)
		f.count("resident", e.Resident)
		f.count("cold", e.Cold)
		f.count("huge", e.Huge)
		f.number("node", e.Node)
		f.flag("final", e.Final)
		return "residency"
	}
	return ""
}

func (f *fields) processEvent(event trace.Event, _ analysis.Attribution) string {
	switch e := event.(type) {
	case *trace.Process:
		f.text("name", e.Comm)
		f.text("origin", e.Origin.String())
		f.number("parent", e.Parent)
		f.text("cgroup", e.Cgroup)
		f.duration(e.Duration)
		f.stack(e.Stack)
		return "process"
	case *trace.Exec:
		f.text("name", e.Comm)
		return "exec"
	case *trace.Thread:
		f.text("name", e.Comm)
		return "thread"
	case *trace.Exit:
		f.number("status", e.Status)
		f.signal(e.Signal)
		return "exit"
	case *trace.Signal:
		f.signal(e.Signal)
		f.address("address", e.Address)
		f.flag("handled", e.Handled)
		f.stack(e.Stack)
		return "signal"
	case *trace.Usage:
		f.number("map_count", e.MapCount)
		f.count("pinned_bytes", e.PinnedBytes)
		f.count("memlock_limit", e.MemlockLimit)
		f.flag("fork_safe", e.ForkSafe)
		return "usage"
	}
	return ""
}

func (f *fields) sessionEvent(event trace.Event, _ analysis.Attribution) string {
	switch e := event.(type) {
	case *trace.Start:
		f.text("wall", e.Wall.Format(time.RFC3339Nano))
		f.text("mode", e.Mode.String())
		f.text("host", e.Host.Name)
		f.number("rank", e.Rank)
		f.text("kernel", e.Host.Kernel)
		f.text("arch", e.Host.Arch)
		f.count("page_size", e.Host.PageSize)
		f.text("thp", e.Host.THP)
		f.text("hooks", e.Hooks.String())
		f.flag("latency", e.Latency)
		f.text("version", e.Version)
		return "start"
	case *trace.Stop:
		f.number("status", e.Status)
		return "stop"
	case *trace.Device:
		f.text("name", e.Name)
		f.text("driver", e.Driver)
		f.number("node", e.Node)
		return "device"
	case *trace.Library:
		f.text("path", e.Path)
		f.text("build_id", e.BuildID)
		f.flag("provider", e.Provider)
		return "library"
	case *trace.Loss:
		f.count("faults", e.Faults)
		f.count("others", e.Others)
		f.text("reason", e.Reason)
		return "loss"
	case *trace.Notice:
		f.text("text", e.Text)
		f.flag("warning", e.Warning)
		f.flag("incomplete", e.Incomplete)
		return "notice"
	}
	return ""
}
