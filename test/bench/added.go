package main

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An observer runs a command.
type observer struct {
	prefix []string
	// flaw matches what it prints when it did less than the whole job.
	flaw *regexp.Regexp
	// beside traces another process meanwhile.
	beside bool
}

var (
	errLossy   = errors.New("events were lost")
	qtraceFlaw = regexp.MustCompile(`incomplete|no room`)
	perfFlaw   = regexp.MustCompile(`(?i)\blost\b`)
)

func (b *bench) underQtrace(flags ...string) observer {
	return observer{prefix: slices.Concat([]string{b.qtrace, "run"}, flags, []string{"--"}), flaw: qtraceFlaw}
}

// perfWithDurations has the events of a fault's beginning and of its end.
const perfWithDurations = "-e page-faults -e minor-faults -d"

func underPerf(flags string) observer {
	return observer{prefix: strings.Fields("perf record -o perf.data -c 1 " + flags + " --"), flaw: perfFlaw}
}

// once returns the nanoseconds that the work took, and the CPU time of the observer itself.
func (b *bench) once(o observer, work string, count int) (elapsed, observing float64, err error) {
	if o.beside {
		stop, err := b.observeIdler(o)
		if err != nil {
			return 0, 0, err
		}
		defer stop()
		o = observer{}
	}
	args := slices.Concat(o.prefix, []string{b.workload, work, strconv.Itoa(count)})
	var stderr bytes.Buffer
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Stderr = b.dir, &stderr
	out, err := cmd.Output()
	// Otherwise the kernel would write it out during the next run.
	_ = os.Remove(b.dir + "/perf.data")
	if err != nil {
		return 0, 0, fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	if o.flaw != nil && o.flaw.Match(stderr.Bytes()) {
		return 0, 0, fmt.Errorf("%w: %s\n%s", errLossy, cmd, &stderr)
	}
	var own float64
	_, err = fmt.Sscan(string(out), &elapsed, &own)
	return elapsed, float64(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()) - own, err
}

// observeIdler returns once the observer has a process that sleeps, and sleeps too.
func (b *bench) observeIdler(o observer) (stop func(), err error) {
	cmd := exec.Command(o.prefix[0], slices.Concat(o.prefix[1:], []string{b.workload, "threads", "1"})...)
	cmd.Dir = b.dir
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if _, _, err := startAndRead(cmd, cmd.StdoutPipe); err != nil {
		return nil, err
	}
	time.Sleep(200 * time.Millisecond)
	return func() { _, _ = input.Close(), cmd.Wait() }, nil // what it reports is of no interest
}

func (o observer) elsewhere() observer { return observer{prefix: o.prefix, beside: true} }

// lossless repeats a run that lost events, which would pass for a cheap one, and says so.
func lossless(program string, run func() error) (err error) {
	const tries = 5
	for range tries {
		if err = run(); !errors.Is(err, errLossy) {
			break
		}
		log.Printf("%s lost events, and runs again", program)
	}
	return err
}

func (b *bench) measure(o observer, work string, count int) (elapsed, observing float64, err error) {
	err = lossless(strings.Join(o.prefix, " "), func() error {
		elapsed, observing, err = b.once(o, work, count)
		return err
	})
	return elapsed, observing, err
}

// cost is the nanoseconds that an observer adds to a unit of work.
type cost struct {
	toTarget sample
	inAll    sample // with its own CPU time, less that of starting and stopping
}

// compare takes turns among no observer and the given ones, in an order that shifts with each round.
func (b *bench) compare(work string, count int, observers ...observer) (bare sample, costs []cost, err error) {
	observers = append(observers, observer{})
	costs = make([]cost, len(observers))
	for round := range b.rounds {
		for turn := range observers {
			i := (round + turn) % len(observers)
			elapsed, observing, err := b.measure(observers[i], work, count)
			if err != nil {
				return nil, nil, err
			}
			var starting float64
			if !observers[i].beside {
				if _, starting, err = b.once(observers[i], work, 0); err != nil {
					return nil, nil, err
				}
			}
			costs[i].toTarget = append(costs[i].toTarget, elapsed/float64(count))
			costs[i].inAll = append(costs[i].inAll, (elapsed+observing-starting)/float64(count))
		}
	}
	none := costs[len(costs)-1]
	for i, c := range costs {
		costs[i] = cost{c.toTarget.less(none.toTarget), c.inAll.less(none.inAll)}
	}
	return none.toTarget, costs, nil
}

// against makes a row that compares qtrace with perf.
func against(work string, qtrace, perf sample, most float64) row {
	ratio := qtrace.median() / perf.median()
	r := beside(work, qtrace, perf)
	r.target, r.met = fmt.Sprintf("%.2f of perf; at most %g", ratio, most), ratio <= most
	return r
}

// above adds to a row what its floor costs.
func (r row) above(floor cost) row {
	r.floor = floor.toTarget.format(0, "ns")
	return r
}

// beside makes such a row where there is no target.
func beside(work string, qtrace, perf sample) row {
	return row{work: work, qtrace: qtrace.format(0, "ns"), perf: perf.format(0, "ns")}
}

func (b *bench) storm() ([]row, error) {
	bare, costs, err := b.compare("storm", 400_000,
		b.underQtrace("--latency=false"), underPerf("-e page-faults -d"),
		b.underQtrace(), underPerf(perfWithDurations),
		b.underFloor(floorBeginning), b.underFloor(floorTimed))
	if err != nil {
		return nil, err
	}
	return []row{
		against(fmt.Sprintf("Added to a fault of %.0f ns in a storm, with `--latency=false`", bare.median()), costs[0].toTarget, costs[1].toTarget, 0.45).above(costs[4]),
		beside("The same, with the tracer's CPU", costs[0].inAll, costs[1].inAll),
		against("Added to such a fault, with durations", costs[2].toTarget, costs[3].toTarget, 0.45).above(costs[5]),
		beside("The same, with the tracer's CPU", costs[2].inAll, costs[3].inAll),
	}, nil
}

func (b *bench) queue() ([]row, error) {
	_, costs, err := b.compare("queue", 100_000, b.underQtrace(), underPerf("-e page-faults --call-graph dwarf -m 512M"), b.underFloor(floorRecorded))
	if err != nil {
		return nil, err
	}
	return []row{
		against("Added to a queue fault, with whole stack, cause and duration", costs[0].toTarget, costs[1].toTarget, 0.25).above(costs[2]),
		against("The same, with the tracer's CPU", costs[0].inAll, costs[1].inAll, 0.1),
	}, nil
}

func (b *bench) post() ([]row, error) {
	bare, costs, err := b.compare("post", 20_000_000, b.underQtrace())
	if err != nil {
		return nil, err
	}
	added := costs[0].toTarget
	return []row{{
		work: fmt.Sprintf("Added to a post of %.1f ns that does not fault", bare.median()), qtrace: added.format(2, "ns"),
		target: "within the spread", met: added.quantile(0.25) <= 0,
	}}, nil
}

func (b *bench) others() ([]row, error) {
	// This cost is the same for every fault, and smaller than the noise of a mean.
	_, faults, err := b.compare("steady-storm", 200_000,
		b.underQtrace("--latency=false").elsewhere(), underPerf("-e page-faults -d").elsewhere(),
		b.underQtrace().elsewhere(), underPerf(perfWithDurations).elsewhere(),
		b.underFloor(floorBeginning).elsewhere(), b.underFloor(floorEmpty).elsewhere())
	if err != nil {
		return nil, err
	}
	_, calls, err := b.compare("syscall", 1_000_000, b.underQtrace().elsewhere(), b.underFloor(floorEmpty).elsewhere())
	if err != nil {
		return nil, err
	}
	doctor, err := exec.Command(b.qtrace, "doctor").Output()
	if err != nil {
		return nil, fmt.Errorf("doctor: %w\n%s", err, doctor)
	}
	bystander := func(work string, qtrace, perf cost) row {
		r := beside(work, qtrace.toTarget, perf.toTarget)
		r.target, r.met = "under 100 ns", qtrace.toTarget.median() < 100
		return r
	}
	call := calls[0].toTarget
	syscalls := row{work: "Added to a system call of another process", qtrace: call.format(0, "ns"), target: "within the spread", met: call.quantile(0.25) <= 0}
	if bytes.Contains(doctor, []byte("raw tracepoints")) {
		syscalls.work, syscalls.target = syscalls.work+", by raw tracepoints", ""
	}
	return []row{
		bystander("Added to a fault of another process, with `--latency=false`", faults[0], faults[1]).above(faults[4]),
		bystander("The same, with durations", faults[2], faults[3]).above(faults[5]), syscalls.above(calls[1]),
	}, nil
}
