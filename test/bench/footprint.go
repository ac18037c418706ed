package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// attachment is a workload that waits, and a qtrace that is attached to it.
type attachment struct {
	target, tracer *exec.Cmd
	input          io.WriteCloser
	output         *bufio.Reader
	startUp        time.Duration
}

func (b *bench) attachTo(work string, count int) (_ *attachment, err error) {
	a := &attachment{target: exec.Command(b.workload, work, strconv.Itoa(count))}
	defer func() {
		if err != nil {
			a.close()
		}
	}()
	if a.input, err = a.target.StdinPipe(); err != nil {
		return nil, err
	}
	if a.output, _, err = startAndRead(a.target, a.target.StdoutPipe); err != nil {
		return nil, err
	}
	return a, a.attach(b.qtrace, "-p", strconv.Itoa(a.target.Process.Pid))
}

// attach returns once the trace has begun. Its gate fails only if the trace is incomplete.
func (a *attachment) attach(qtrace string, flags ...string) error {
	a.tracer = exec.Command(qtrace, append([]string{"attach", "--fail-on", "child-crash"}, flags...)...)
	began := time.Now()
	_, line, err := startAndRead(a.tracer, a.tracer.StderrPipe)
	if a.startUp = time.Since(began); err == nil && !strings.HasPrefix(line, "tracing") {
		err = fmt.Errorf("attach: %s", line)
	}
	return err
}

// work lets the workload go on until it waits again.
func (a *attachment) work() error {
	if _, err := io.WriteString(a.input, "\n"); err != nil {
		return err
	}
	_, err := a.output.ReadString('\n')
	return err
}

// finish ends the trace.
func (a *attachment) finish() error {
	const inconclusive = 4
	_ = a.tracer.Process.Signal(os.Interrupt) // Wait says how it ended
	if err := a.tracer.Wait(); a.tracer.ProcessState.ExitCode() == inconclusive {
		return errLossy
	} else if err != nil {
		return fmt.Errorf("attach: %w", err)
	}
	return nil
}

// startAndRead returns with the first line of one of the command's streams.
func startAndRead(cmd *exec.Cmd, pipe func() (io.ReadCloser, error)) (*bufio.Reader, string, error) {
	stream, err := pipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, "", err
	}
	lines := bufio.NewReader(stream)
	line, err := lines.ReadString('\n')
	return lines, line, err
}

func (a *attachment) close() {
	for _, cmd := range []*exec.Cmd{a.tracer, a.target} {
		if cmd != nil && cmd.Process != nil {
			_, _ = cmd.Process.Kill(), cmd.Wait() // it may have ended
		}
	}
}

// total adds up a figure over the files of the tracer's folder in /proc that match a pattern.
func (a *attachment) total(files string, figure *regexp.Regexp) (sum float64) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/%s", a.tracer.Process.Pid, files))
	for _, path := range paths {
		text, _ := os.ReadFile(path) // a thread or descriptor that has gone counts for nothing
		for _, match := range figure.FindAllSubmatch(text, -1) {
			number, _ := strconv.ParseFloat(string(match[1]), 64)
			sum += number
		}
	}
	return sum
}

// each takes a figure from a new attachment in each of so many rounds.
func (b *bench) each(rounds int, work string, count int, figure func(*attachment) (float64, error)) (s sample, err error) {
	for range rounds {
		var value float64
		err := lossless(b.qtrace, func() error {
			a, err := b.attachTo(work, count)
			if err == nil {
				value, err = figure(a)
				a.close()
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		s = append(s, value)
	}
	return s, nil
}

func atMost(work string, s sample, decimals int, unit string, most float64) row {
	return row{work: work, qtrace: s.format(decimals, unit), target: fmt.Sprintf("at most %g %s", most, unit), met: s.median() <= most}
}

func (b *bench) start() ([]row, error) {
	s, err := b.each(b.rounds, "threads", 100, func(a *attachment) (float64, error) { return a.startUp.Seconds() * 1000, nil })
	if err != nil {
		return nil, err
	}
	return []row{atMost("From start to tracing, 100 threads", s, 0, "ms", 300)}, nil
}

var (
	kernelBytes = regexp.MustCompile(`memlock:\s+(\d+)`)
	mappedKiB   = regexp.MustCompile(`anon_inode:bpf-map\n(?s:.*?)Rss:\s+(\d+)`)
	runTime     = regexp.MustCompile(`^(\d+)`)
)

// peakMiB lets the workload work, and returns the tracer's peak, its report included. Some
// of the kernel's maps are in the resident set too, and count once.
func peakMiB(a *attachment) (float64, error) {
	inKernel := a.total("fdinfo/*", kernelBytes) - 1024*a.total("smaps", mappedKiB)
	if err := a.work(); err != nil {
		return 0, err
	}
	if err := a.finish(); err != nil {
		return 0, err
	}
	usage, _ := a.tracer.ProcessState.SysUsage().(*syscall.Rusage)
	return (float64(usage.Maxrss)*1024 + inKernel) / (1 << 20), nil
}

func (b *bench) memory() ([]row, error) {
	usual, err := b.each(min(b.rounds, 5), "buffers", 1000, peakMiB)
	if err != nil {
		return nil, err
	}
	large, err := b.each(min(b.rounds, 5), "buffers", 100_000, peakMiB)
	if err != nil {
		return nil, err
	}
	storm, err := b.each(min(b.rounds, 3), "flood", 3_000_000, peakMiB)
	if err != nil {
		return nil, err
	}
	return []row{
		atMost("Peak memory with the kernel's maps, 1,000 buffers", usual, 0, "MiB", 64),
		atMost("The same in a storm of 3 million faults", storm, 0, "MiB", 64),
		atMost("The same at 100,000 buffers", large, 0, "MiB", 256),
	}, nil
}

func (b *bench) burst() ([]row, error) {
	var lossy int
	_, err := b.each(b.rounds, "buffers", 100_000, func(a *attachment) (_ float64, err error) {
		if err = errors.Join(a.work(), a.finish()); errors.Is(err, errLossy) {
			lossy, err = lossy+1, nil
		}
		return 0, err
	})
	return []row{{work: "Bursts of 100,000 announcements that lose an event", qtrace: fmt.Sprintf("%d of %d", lossy, b.rounds), target: "none", met: lossy == 0}}, err
}

func (b *bench) idle() ([]row, error) {
	const warmUp, span = 2 * time.Second, 10 * time.Second
	s, err := b.each(min(b.rounds, 3), "threads", 100, func(a *attachment) (float64, error) {
		time.Sleep(warmUp)
		before := a.total("task/*/schedstat", runTime)
		time.Sleep(span)
		return 100 * (a.total("task/*/schedstat", runTime) - before) / float64(span), nil
	})
	if err != nil {
		return nil, err
	}
	return []row{atMost("CPU time while idle", s, 3, "%", 0.1)}, nil
}
