package main

import (
	"io"
	"os"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"qtrace/analysis"
	"qtrace/output"
	"qtrace/probes"
	"qtrace/trace"
)

// outputFlags say how and where to write a result.
type outputFlags struct {
	format output.Format
	path   string
}

// declare adds the flags. formats lists, for the help, those that the command can write.
func (f *outputFlags) declare(flags *pflag.FlagSet, formats string) {
	flags.Var(nameValue(&f.format), "format", "the `FORMAT` to write: "+formats)
	flags.StringVarP(&f.path, "output", "o", "", "write to `FILE`")
}

// open returns the file that -o names, or else standard.
func (f *outputFlags) open(standard *os.File) (*outputFile, error) {
	if f.path == "" {
		return &outputFile{file: standard, borrowed: true}, nil
	}
	return createOutput(f.path)
}

// outputOptions turns colour on for a terminal, unless the environment objects.
func outputOptions(w io.Writer) output.Options {
	return output.Options{Color: isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

func isTerminal(w io.Writer) bool {
	if out, ok := w.(*outputFile); ok {
		w = out.file
	}
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// reportFlags are those of every command that makes a report from events.
type reportFlags struct {
	outputFlags
	scope  analysis.Options
	gate   analysis.Gate
	events bool
}

func (f *reportFlags) declare(flags *pflag.FlagSet) {
	f.outputFlags.declare(flags, "text, json, markdown, html, pprof, folded, perfetto or jsonl")
	declareScope(flags, &f.scope)
	flags.Var(gateValue(&f.gate, analysis.ParseGate), "fail-on",
		"exit 3 on a finding of these `RULES` or severities, and 4 if the trace cannot tell")
	flags.BoolVar(&f.events, "events", false, "print a line for each event as it happens")
}

func declareScope(flags *pflag.FlagSet, scope *analysis.Options) {
	flags.Var(namesValue[trace.Kind](&scope.Kinds), "kind", "only buffers of these `KINDS`, such as sq,rq,cq")
	flags.Var(namesValue[trace.Verb](&scope.Verbs), "verb", "only faults inside these `VERBS`, such as post_send")
}

// gateValue is --fail-on. Repeating it adds to the gate, so that no part of one is dropped unseen.
func gateValue(gate *analysis.Gate, parse func(string) (analysis.Gate, error)) *parsedValue {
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
	flags.Var(ringSizeValue(&f.RingBytes), "ring-size", "the `SIZE` of the kernel's buffer for events")
}

// declareTypes adds the part that bears on a look at the present.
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
	flags.BoolVar(&f.All, "all", false, "every process that uses RDMA")
}

// empty reports whether no flag selected anything.
func (f *targetFlags) empty() bool {
	return len(f.PIDs) == 0 && f.Name == "" && f.Cgroup == "" && !f.All
}

// noArguments is for the commands that take only flags.
func noArguments(args []string) error {
	if len(args) > 0 {
		return usageErrorf("unexpected argument %q", args[0])
	}
	return nil
}
