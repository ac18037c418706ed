package main

import (
	"strings"

	"github.com/spf13/pflag"

	"qtrace/analysis"
	"qtrace/internal/spelling"
	"qtrace/trace"
)

func declareScope(flags *pflag.FlagSet, scope *analysis.Options) {
	flags.Var(namesValue[trace.Kind](&scope.Kinds), "kind", "only buffers of these `KINDS`, such as sq,rq,cq or qp")
	flags.Var(namesValue[trace.Verb](&scope.Verbs), "verb", "only faults inside these `VERBS`, such as post_send")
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
