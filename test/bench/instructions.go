package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"qtrace/test/guest"
)

// countedWorks are works of cost.c. Each count is small enough for all its records to fit in the ring.
var countedWorks = []struct {
	title, name string
	count       int
}{
	{"getppid", "syscall", 8192}, {"madvise", "madvise", 16384}, {"mmap", "mmap", 16384}, {"munmap", "munmap", 16384},
	{"A fault in a storm", "storm", 65536}, {"A queue fault", "queue", 12288}, {"The same, 40 frames deep", "deep", 12288},
	{"A new thread", "thread", 500},
}

const countedRequests = 60_000

// instructions prints a table of its own. In its guest the clock counts instructions.
func (b *bench) instructions() (_ []row, err error) {
	g, err := guest.Boot(guest.Config{CountedTime: true, CPUs: 1})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, g.Close()) }()
	server, err := prepareRedis(g.Dir)
	if err = errors.Join(err, g.Install(context.Background(), b.workload), g.Install(context.Background(), b.qtrace)); err != nil {
		return nil, err
	}
	var columns [][]float64
	for _, prefix := range []string{"", "fentry", "kprobe", "tracepoint"} {
		if prefix != "" {
			prefix = guest.Quote(filepath.Base(b.qtrace)) + " run --ring-size 128M --hooks " + prefix + " --"
		}
		column, err := countInstructions(g, prefix, server)
		if err != nil {
			return nil, err
		}
		columns = append(columns, column)
	}
	fmt.Printf("\n| Instructions on Linux %s | Untraced | Added by fentry | By kprobes | By tracepoints |\n|---|---|---|---|---|\n", g.Kernel.Release)
	for i, bare := range columns[0] {
		title := "A request to Redis in batches of 32, with the client's and qtrace's own"
		if i < len(countedWorks) {
			title = countedWorks[i].title
		}
		fmt.Printf("| %s | %.0f | %.0f | %.0f | %.0f |\n", title, bare, columns[1][i]-bare, columns[2][i]-bare, columns[3][i]-bare)
	}
	return nil, nil
}

// countInstructions returns those for a unit of each work, and then for a request to Redis. The works
// keep the one CPU from the tracer except when they rest, so that its own instructions do not count there.
func countInstructions(g *guest.Guest, prefix string, server []string) (figures []float64, err error) {
	steps := []string{"set -e; cd /run; echo -1 >/proc/sys/kernel/sched_rt_runtime_us"}
	for _, work := range countedWorks {
		steps = append(steps, fmt.Sprintf("REST=1 chrt --fifo 1 cost steady-%s %d", work.name, work.count))
	}
	var quoted []string
	for _, word := range server {
		quoted = append(quoted, guest.Quote(word))
	}
	script := strings.Join(append(steps,
		strings.Join(quoted, " ")+" >/dev/null &",
		"until redis-cli -s redis.sock ping >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done",
		strings.Join(redisLoad(redisFull, 32), " ")+" >/dev/null; began=$(date +%s%N)",
		strings.Join(redisLoad(countedRequests, 32), " ")+" >/dev/null; echo $(($(date +%s%N) - began)) -; kill $!; wait"), "\n")
	result, err := g.Run(context.Background(), prefix+" sh -c "+guest.Quote(script))
	lines := strings.Split(strings.TrimSpace(result.Stdout), "\n")
	if err != nil || result.Status != 0 || len(lines) != len(countedWorks)+1 || qtraceFlaw.MatchString(result.Stderr) {
		return nil, errors.Join(err, fmt.Errorf("%s: %s", prefix, result))
	}
	for i, line := range lines {
		total, _, _ := strings.Cut(line, " ")
		figure, err := strconv.ParseFloat(total, 64)
		if err != nil {
			return nil, err
		}
		count := countedRequests
		if i < len(countedWorks) {
			count = countedWorks[i].count
		}
		figures = append(figures, figure/float64(count))
	}
	return figures, nil
}
