package main

import (
	"errors"
	"fmt"
	"math/big"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"qtrace/analysis"
	"qtrace/internal/layout"
	"qtrace/probes"
	"qtrace/report"
	"qtrace/trace"
)

func warmCommand() command {
	return command{
		name:    "warm",
		usage:   "[PID...] [flags]",
		summary: "Take now the faults that queue buffers would take later",
		description: `Finds the cold pages of queue buffers as ls does, and takes their faults for the
process, which is not stopped and in which no byte changes. It then reads the
page tables again, and says what it did, what is left and what memory it cost.
With no selection it warms every process that uses RDMA.

Registrations, and DEVX memory whose queues are not known, are warmed only with
--kind mr and --kind devx. Device mappings, shared mappings, ranges under
userfaultfd and pinned pages that were dropped are never touched.

It exits 3 if pages stay cold, and 4 if it could not see every queue.`,
		example: `sudo qtrace warm -p 812 --dry-run
sudo qtrace warm -p 812
sudo qtrace warm --name store --kind mr --max-bytes 2G`,
		setUp: func(flags *pflag.FlagSet) action {
			var target targetFlags
			var live liveFlags
			var probe probeFlags
			var warm warmFlags
			target.declare(flags)
			flags.BoolVar(&warm.DryRun, "dry-run", false, "touch nothing, and say what would be warmed")
			warm.declareLimit(flags)
			live.declare(flags)
			flags.Lookup("verb").Hidden = true // there are no faults for it to choose from
			probe.declareTypes(flags)
			return func(args []string) error {
				if err := noArguments(args); err != nil {
					return err
				}
				target.All, warm.asked = target.All || target.empty(), true
				if err := warm.apply(flags, &probe.Options, &live.scope); err != nil {
					return err
				}
				return warmNow(&live, probe.Options, target.Target)
			}
		},
	}
}

// refuseEmptySelection keeps --name "$UNSET" from meaning every process.
func refuseEmptySelection(flags *pflag.FlagSet) error {
	for _, name := range []string{"name", "cgroup"} {
		if flag := flags.Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return usageErrorf("--%s is empty", name)
		}
	}
	return nil
}

func warmNow(flags *liveFlags, options probes.Options, target probes.Target) error {
	r, err := newReporter(flags, os.Stdout)
	if err != nil {
		return err
	}
	defer r.close()
	if err := probes.Warm(options, target, r.add); err != nil {
		return err
	}
	if err := r.finish(); err != nil {
		return err
	}
	return warmOutcome(r.analyzer.Report())
}

// warmOutcome goes by the last reading of the page tables too, since a fork may have made pages cold again.
func warmOutcome(r *report.Report) error {
	var cold uint64
	for i := range r.Buffers {
		b := &r.Buffers[i]
		chosen := b.Kind.IsQueue() || slices.Contains(r.Scope.Kinds, b.Kind)
		if chosen && r.Warmed() && b.Residency != nil && b.Backing != trace.BackingMapped && b.Backing != trace.BackingDevice {
			cold += b.Residency.Cold
		}
	}
	switch left := r.Warming.LeftPages(); {
	case left > 0 && r.Warming.DryRun:
		return exitError{statusFailed, errors.New(layout.Plural(left, "page") + " would stay cold")}
	case left > 0:
		return exitError{statusFailed, errors.New(layout.Plural(left, "page") + " stayed cold")}
	case cold > 0:
		return exitError{statusFailed, errors.New(layout.Plural(cold, "page") + " became cold again, as after a fork; attach --warm keeps them warm")}
	case !r.Complete:
		return exitError{statusInconclusive, errors.New("some queues may be cold: " + r.Incomplete[0])}
	}
	return nil
}

// warmFlags say whether and how much to warm.
type warmFlags struct {
	probes.WarmOptions
	asked bool
}

// declareWarm adds the flags of the commands that trace.
func declareWarm(flags *pflag.FlagSet) *warmFlags {
	f := new(warmFlags)
	flags.BoolVar(&f.asked, "warm", false, "warm each queue as it appears, and again after a fork; see qtrace help warm")
	f.declareLimit(flags)
	return f
}

func (f *warmFlags) declareLimit(flags *pflag.FlagSet) {
	flags.Var(&parsedValue{fmt.Sprintf("%dM", probes.DefaultWarmBytes>>20), func(text string) (err error) {
		f.MaxBytes, err = parseSize(text)
		return err
	}}, "max-bytes", "warm no more than this `SIZE`, in all processes together")
}

// apply has a session warm the buffers that the scope keeps, if that was asked for.
func (f *warmFlags) apply(flags *pflag.FlagSet, options *probes.Options, scope *analysis.Options) error {
	if !f.asked {
		if flags.Changed("max-bytes") {
			return usageErrorf("--max-bytes limits --warm, which was not given")
		}
		return nil
	}
	// DEVX memory whose queues are not known is reported as kind queue.
	if slices.Contains(scope.Kinds, trace.KindDEVX) && !slices.Contains(scope.Kinds, trace.KindQueue) {
		scope.Kinds = append(scope.Kinds, trace.KindQueue)
	}
	f.Kinds, f.Devices, options.Warm = scope.Kinds, scope.Devices, &f.WarmOptions
	return refuseEmptySelection(flags)
}

var sizePattern = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?) *(?:([KMGT])I?)?B?$`)

// parseSize reads a size such as 65536, 64k, 1.5G or 256 MiB. Units are powers of 1024.
func parseSize(text string) (uint64, error) {
	parts := sizePattern.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if parts == nil {
		return 0, fmt.Errorf("%q is not a size such as 64K, 256M or 2G", text)
	}
	size, _ := new(big.Rat).SetString(parts[1]) // the pattern lets only numbers through
	if parts[2] != "" {
		size.Mul(size, big.NewRat(1<<(10*(1+strings.Index("KMGT", parts[2]))), 1))
	}
	bytes := new(big.Int).Quo(size.Num(), size.Denom())
	if bytes.Sign() == 0 || !bytes.IsInt64() {
		return 0, fmt.Errorf("%q is not a size from 1 byte to 8 EiB; to touch nothing, use qtrace warm --dry-run", text)
	}
	return bytes.Uint64(), nil
}
