package verify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
)

// A job names one variant of a scenario.
type job struct{ Scenario, Variant string }

// A batch is what a child is asked to do.
type batch struct {
	Shape
	Jobs  []job
	Timed bool
	// Self starts a process for each job. Without it the child does its one job itself.
	Self []string
}

type reply struct {
	Outcomes []outcome
	Error    string
}

// Child is the other side of [Options.Self]. It tells its parent, through w, of
// any error but a bad request.
func Child(request string, w io.Writer) error {
	var b batch
	if err := json.Unmarshal([]byte(request), &b); err != nil || len(b.Jobs) == 0 {
		return errors.New("not a request from qtrace verify")
	}
	var r reply
	var err error
	if len(b.Self) > 0 {
		r.Outcomes, err = b.run(context.Background())
	} else {
		r.Outcomes = make([]outcome, 1)
		r.Outcomes[0], err = runJob(b.Jobs[0], b.Shape, b.Timed)
	}
	if err != nil {
		r.Error = err.Error()
	}
	return json.NewEncoder(w).Encode(r)
}

func (b batch) String() string {
	request, _ := json.Marshal(b) // it holds only strings, numbers and a flag
	return string(request)
}

func (b batch) command() []string { return append(slices.Clone(b.Self), b.String()) }

// childEnvironment turns off the Go runtime's signals and collector. A signal that lands in a fault can
// make perf count that fault twice, and getrusage once.
func childEnvironment() []string {
	return append(os.Environ(), "GODEBUG=asyncpreemptoff=1", "GOGC=off", "GOMEMLIMIT=off")
}

// run gives each job a fresh process, one after another.
func (b batch) run(ctx context.Context) (outcomes []outcome, err error) {
	for _, j := range b.Jobs {
		one := batch{Shape: b.Shape, Jobs: []job{j}, Timed: b.Timed}
		cmd := exec.CommandContext(ctx, b.Self[0], append(slices.Clone(b.Self[1:]), one.String())...)
		cmd.Env, cmd.Stderr = childEnvironment(), os.Stderr
		text, err := cmd.Output()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		var got []outcome
		if err == nil {
			got, err = parseReply(text, 1)
		}
		if err != nil {
			return nil, fmt.Errorf("scenario %s: %w", j.Scenario, err)
		}
		outcomes = append(outcomes, got...)
	}
	return outcomes, nil
}

func parseReply(text []byte, jobs int) ([]outcome, error) {
	var r reply
	err := json.Unmarshal(text, &r)
	switch {
	case r.Error != "":
		return nil, errors.New(r.Error)
	case err != nil || len(r.Outcomes) != jobs:
		return nil, errors.New("a scenario's process ended without an answer")
	}
	return r.Outcomes, nil
}
