package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"qtrace/analysis"
	"qtrace/internal/workloads"
	"qtrace/probes"
	"qtrace/report"
)

// declareWorkloads adds --pod and --job. Their help starts with lead.
func declareWorkloads(flags *pflag.FlagSet, lead string, pods, jobs *[]string) {
	flags.Var(workloadsValue(pods, parsePod), "pod", lead+" the Kubernetes `POD`, as NAME or NAMESPACE/NAME; may be repeated")
	flags.Var(workloadsValue(jobs, parseJob), "job", lead+" the Slurm `JOB`, as JOB or JOB.STEP; may be repeated")
}

// declareSavedWorkloads is for the commands that read files.
func declareSavedWorkloads(flags *pflag.FlagSet, scope *analysis.Options) {
	declareWorkloads(flags, "only the processes of", &scope.Pods, &scope.Jobs)
}

// workloadsValue takes names with commas or spaces between them. It refuses none, so that --pod "$UNSET" does not mean every process.
func workloadsValue(list *[]string, parse func(string) (string, error)) *parsedValue {
	return &parsedValue{parse: func(text string) error {
		words := strings.Fields(strings.ReplaceAll(text, ",", " "))
		if len(words) == 0 {
			return errors.New("no name given")
		}
		for _, word := range words {
			name, err := parse(word)
			if err != nil {
				return err
			}
			if !slices.Contains(*list, name) {
				*list = append(*list, name)
			}
		}
		return nil
	}}
}

var (
	podPattern = regexp.MustCompile(`^(?:[a-z0-9-]+/)?[a-z0-9][a-z0-9.-]*$`)
	jobPattern = regexp.MustCompile(`^(?:\d+(?:_\d+)?|[sS][0-9A-Za-z]{13})(?:\.[0-9A-Za-z]+(?:\+\d+)?)?$`)
)

// parsePod also takes pod/NAME, as kubectl prints it. A namespace that is called pod is written pod/pod/NAME.
func parsePod(word string) (string, error) {
	name := strings.ToLower(word)
	if kind, rest, ok := strings.Cut(name, "/"); ok && (kind == "pod" || kind == "pods") {
		name = rest
	}
	if !podPattern.MatchString(name) {
		return "", fmt.Errorf("%q is not a pod's NAME, NAMESPACE/NAME or UID", word)
	}
	return name, nil
}

// parseJob also takes JOB;CLUSTER, as sbatch --parsable prints it.
func parseJob(word string) (string, error) {
	job, _, _ := strings.Cut(word, ";")
	if !jobPattern.MatchString(job) {
		return "", fmt.Errorf("%q is not a job's id, such as 812, 812.0, 812.batch or 810_3; squeue -o '%%A %%j' lists the ids", word)
	}
	return job, nil
}

// checkWorkloads refuses a --pod or --job that none of the reports has, since that would read as "no faults".
func checkWorkloads(reports ...*report.Report) error {
	unseen := reports[0].UnseenWorkloads()
	for _, r := range reports[1:] {
		unseen = slices.DeleteFunc(unseen, func(name string) bool { return !slices.Contains(r.UnseenWorkloads(), name) })
	}
	if len(unseen) > 0 {
		return fmt.Errorf("no recorded process is in %s; the report without --pod and --job names those that it has", unseen[0])
	}
	return nil
}

// sayIfAbsent is for the commands that wait for a pod or a job, so that a mistyped name shows at once.
func sayIfAbsent(target probes.Target) {
	absent := workloads.Choice{Pods: target.Pods, Jobs: target.Jobs}
	if absent.IsEmpty() {
		return
	}
	for _, w := range probes.Workloads() {
		absent = absent.Without(w)
	}
	if !absent.IsEmpty() {
		say("qtrace: no process is in " + absent.String() + " yet")
	}
}

// podChoices offers NAMESPACE/NAME, and once a word is begun the bare names too.
func podChoices(word string) []choice {
	var names []string
	for _, w := range probes.Workloads() {
		if names = append(names, w.Namespace+"/"+w.Pod); word != "" && !strings.HasSuffix(word, "=") {
			names = append(names, w.Pod)
		}
	}
	return workloadChoices(names, podPattern)
}

func jobChoices() []choice {
	var names []string
	for _, w := range probes.Workloads() {
		names = append(names, w.Job, w.Job+"."+w.Step, w.ArrayTask)
	}
	return workloadChoices(names, jobPattern)
}

// workloadChoices offers only what the flag takes, and so nothing that a shell would act on.
func workloadChoices(names []string, valid *regexp.Regexp) []choice {
	slices.Sort(names)
	return plainChoices(slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !valid.MatchString(name) })...)
}
