package main

import (
	"os"

	"github.com/spf13/pflag"

	"qtrace/analysis"
	"qtrace/cmd/qtrace/internal/outfile"
	"qtrace/output"
	"qtrace/probes"
	"qtrace/report"
)

// outputFlags say how and where to write a result.
type outputFlags struct {
	format output.Format
	path   string

	flags   *pflag.FlagSet
	formats string
}

// declare adds the flags. formats lists those that the command can write.
func (f *outputFlags) declare(flags *pflag.FlagSet, formats string) {
	f.flags, f.formats = flags, formats
	flags.Var(nameValue(&f.format), "format", "the `FORMAT` to write: "+formats)
	flags.StringVarP(&f.path, "output", "o", "", "write to `FILE`; an ending such as .json chooses the format")
}

// open returns the file that -o names, or else standard. The format is settled only then.
func (f *outputFlags) open(standard *os.File) (*outfile.File, error) {
	if f.path == "" {
		return outputs.Standard(standard), nil
	}
	f.chooseFormat()
	return createOutput(f.path)
}

// check refuses an output that is among the inputs, or that cannot show the format.
func (f *outputFlags) check(out *outfile.File, inputs []string) error {
	if f.format == output.Commit && f.flags.Name() != "diff" {
		return usageErrorf("format commit shows a comparison; use it with qtrace diff")
	}
	if f.format == output.Pprof && out.IsTerminal() {
		return usageErrorf("a profile is binary; give -o FILE")
	}
	if err := checkNotInput(out, "-o", inputs...); err != nil {
		return err
	}
	f.hintAtRecord()
	return nil
}

// outputOptions turns colour on for a terminal, unless the environment objects.
func outputOptions(out *outfile.File) output.Options {
	return output.Options{Color: out.IsTerminal() && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// reportFlags are those of every command that makes a report from events.
type reportFlags struct {
	outputFlags
	scope  analysis.Options
	gate   report.Gate
	events bool
	long   bool
	filter output.EventFilter
}

func (f *reportFlags) declare(flags *pflag.FlagSet) {
	f.outputFlags.declare(flags, "text, json, markdown, html, pprof, folded, perfetto or jsonl")
	declareScope(flags, &f.scope)
	flags.Var(gateValue(&f.gate, report.ParseGate), "fail-on",
		"exit 3 on a finding of these `RULES` or severities, and 4 if the trace cannot tell")
	flags.BoolVar(&f.events, "events", false, "print a line for each event as it happens")
	declareEventFilter(flags, &f.filter)
}

// eventLines returns where the lines of --events go: to standard, unless they
// would corrupt the report in out or the recording there. record may be nil.
func (f *reportFlags) eventLines(standard *os.File, out, record *outfile.File) *outfile.File {
	lines := outputs.Standard(standard)
	if f.format != output.Text && out.Mixes(lines) || record != nil && record.Mixes(lines) {
		return outputs.Standard(os.Stderr)
	}
	return lines
}

// gateValue is --fail-on. Repeating it adds to the gate, so that no part of one is dropped unseen.
func gateValue(gate *report.Gate, parse func(string) (report.Gate, error)) *parsedValue {
	var spec string
	return &parsedValue{parse: func(text string) (err error) {
		if spec != "" || text == "" { // an empty name is refused
			spec += ","
		}
		spec += text
		*gate, err = parse(spec)
		return err
	}}
}

// probeFlags say how to trace.
type probeFlags struct{ probes.Options }

func (f *probeFlags) declare(flags *pflag.FlagSet) {
	f.declareTypes(flags)
	f.RingBytes = probes.DefaultRingBytes
	flags.BoolVar(&f.Latency, "latency", true, "time each fault; --latency=false halves the cost")
	flags.Var(nameValue(&f.Hooks), "hooks", "hook the kernel by this `MECHANISM`: auto, fentry, kprobe or tracepoint")
	declareDebugDirs(flags, &f.DebugDirs)
	flags.Var(ringSizeValue(&f.RingBytes), "ring-size", "the `SIZE` of the kernel's buffer for events")
}

// declareTypes adds the flags that ls and doctor need too.
func (f *probeFlags) declareTypes(flags *pflag.FlagSet) {
	f.Version = version()
	flags.StringVar(&f.BTF, "btf", "", "take the BTF of modules that lack it from `DIR`")
}

// targetFlags select running processes.
type targetFlags struct{ probes.Target }

func (f *targetFlags) declare(flags *pflag.FlagSet) {
	flags.VarP(pidsValue(&f.PIDs), "pid", "p", "the process `PID`; may be repeated")
	flags.StringVar(&f.Name, "name", "", "every process called `NAME`")
	flags.StringVar(&f.Cgroup, "cgroup", "", "every process in the cgroup `PATH` or below it")
	declareWorkloads(flags, "every process of", &f.Pods, &f.Jobs)
	flags.BoolVar(&f.All, "all", false, "every process that uses RDMA")
}

// empty reports whether no flag selected anything.
func (f *targetFlags) empty() bool {
	return len(f.PIDs) == 0 && f.Name == "" && f.Cgroup == "" && len(f.Pods)+len(f.Jobs) == 0 && !f.All
}

// noArguments is for the commands that take only flags.
func noArguments(args []string) error {
	if len(args) > 0 {
		return usageErrorf("unexpected argument %q", args[0])
	}
	return nil
}
