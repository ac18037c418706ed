package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"qtrace/internal/layout"
	"qtrace/output"
	"qtrace/probes"
)

func doctorCommand() command {
	return command{
		name:    "doctor",
		usage:   "[flags]",
		summary: "Say what works on this host, and how to fix what does not",
		description: `Checks the privileges, the kernel's BTF, lockdown and the perf and BPF sysctls.
If those allow it, it loads the probes, traces a few faults of its own, and says
of each RDMA device whether its rings can be named.

It exits 3 if tracing cannot work. A check that is only limited does not fail.`,
		example: `sudo qtrace doctor
sudo qtrace doctor --btf /opt/ofed-btf --format json`,
		setUp: func(flags *pflag.FlagSet) action {
			var out outputFlags
			var probe probeFlags
			out.declare(flags, "text or json")
			probe.declareTypes(flags)
			return func(args []string) error {
				if err := noArguments(args); err != nil {
					return err
				}
				return doctor(out, probe.Options)
			}
		},
	}
}

func doctor(flags outputFlags, options probes.Options) error {
	if flags.format != output.Text && flags.format != output.JSON {
		return usageErrorf("doctor writes text or json")
	}
	out, err := flags.open(os.Stdout)
	if err != nil {
		return err
	}
	checks := probes.Diagnose(options)
	ok := !slices.ContainsFunc(checks, func(c probes.Check) bool { return c.Health == probes.Broken })
	if flags.format == output.JSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(struct {
			Schema int            `json:"schema"`
			OK     bool           `json:"ok"`
			Checks []probes.Check `json:"checks"`
		}{1, ok, checks})
	} else {
		err = writeChecks(out, checks, outputOptions(out).Color)
	}
	if err := errors.Join(unlessClosedPipe(err), out.Close()); err != nil || ok {
		return err
	}
	return exitError{statusFailed, errors.New("doctor: tracing cannot work here")}
}

func writeChecks(w io.Writer, checks []probes.Check, color bool) error {
	const width, healthColumn, nameColumn = 100, len("limited  "), len("privileges  ")
	tones := map[probes.Health]layout.Tone{probes.Healthy: layout.Good, probes.Limited: layout.Warning, probes.Broken: layout.Bad}
	var text strings.Builder
	for _, check := range checks {
		lines := layout.Hang(check.Name, layout.Strong, check.Detail, nameColumn, width-healthColumn, color)
		if check.Remedy != "" {
			lines = append(lines, layout.Hang("", layout.Plain, "Fix: "+check.Remedy, nameColumn, width-healthColumn, color)...)
		}
		label := check.Health.String()
		for _, line := range lines {
			text.WriteString(tones[check.Health].Paint(label, color) + layout.Pad("", healthColumn-len(label)) + line + "\n")
			label = ""
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}
