package main

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"qtrace/analysis"
	"qtrace/internal/spelling"
	"qtrace/report"
	"qtrace/trace"
)

func declareScope(flags *pflag.FlagSet, scope *analysis.Options) {
	flags.Var(namesValue[trace.Kind](&scope.Kinds), "kind", "only buffers of these `KINDS`, such as sq,rq,cq or qp")
	flags.Var(devicesValue(&scope.Devices), "device", "only buffers of the RDMA device `NAME`; may be repeated")
	flags.Var(namesValue[trace.Verb](&scope.Verbs), "verb", "only faults inside these `VERBS`, such as post_send")
}

// devicesValue is a flag that takes names with commas or spaces between them, and may be repeated.
func devicesValue(devices *[]string) *parsedValue {
	return &parsedValue{parse: func(text string) error {
		names := strings.Fields(strings.ReplaceAll(text, ",", " "))
		if len(names) == 0 {
			return errors.New("no device given")
		}
		for _, name := range names {
			// UCX writes mlx5_0:1, and the rdma tool mlx5_0/1. Memory belongs to no port.
			*devices = append(*devices, path.Base(portSuffix.ReplaceAllString(name, "")))
		}
		return nil
	}}
}

var portSuffix = regexp.MustCompile(`\b[:/]\d+$`)

// checkDevices refuses a --device that none of the reports has, since that would read as "no faults".
func checkDevices(reports ...*report.Report) error {
	var seen []string
	unseen := reports[0].UnseenDevices()
	for _, r := range reports {
		unseen = slices.DeleteFunc(unseen, func(name string) bool { return !slices.Contains(r.UnseenDevices(), name) })
		for _, device := range r.Devices {
			seen = append(seen, device.Name)
		}
	}
	slices.Sort(seen)
	switch {
	case len(unseen) == 0:
		return nil
	case len(seen) == 0:
		return fmt.Errorf("no RDMA device was traced, and so not %s", unseen[0])
	}
	return spelling.Unknown("device", unseen[0], slices.Compact(seen))
}

// verbsNames gives qtrace's names for those of libibverbs, which are here without their ibv_.
var verbsNames = map[string][]string{
	"qp": {"sq", "rq", "sge"}, "wq": {"rwq"},
	"post-wq-recv": {"post_recv"}, "start-poll": {"poll_cq"}, "next-poll": {"poll_cq"}, "end-poll": {"poll_cq"},
}

// ownNames returns the kinds or verbs that a typed name stands for.
func ownNames(typed string) []string {
	name, prefixed := strings.CutPrefix(spelling.Fold(strings.TrimSuffix(typed, "()")), "ibv-")
	switch {
	case verbsNames[name] != nil:
		return verbsNames[name]
	case prefixed && strings.HasPrefix(name, "wr-"):
		return []string{"post_send"}
	}
	return []string{name}
}
