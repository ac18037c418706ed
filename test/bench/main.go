// Bench measures what qtrace costs, beside perf record, and prints the table of
// docs/cost.md. It needs root, perf, gcc, Redis and QEMU, and a machine that does nothing else.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"qtrace/test/guest"
)

// bench is what the measurements share.
type bench struct {
	rounds   int
	self     string // this program
	qtrace   string
	workload string
	dir      string // for what the tracers write
}

// row is one line of the table.
type row struct {
	work, qtrace, floor, perf, target string
	met                               bool
}

var measurements = []struct {
	name    string
	measure func(*bench) ([]row, error)
}{
	{"storm", (*bench).storm},
	{"queue", (*bench).queue},
	{"calls", (*bench).calls},
	{"thread", (*bench).thread},
	{"service", (*bench).service},
	{"burst", (*bench).burst},
	{"post", (*bench).post},
	{"others", (*bench).others},
	{"start", (*bench).start},
	{"memory", (*bench).memory},
	{"idle", (*bench).idle},
	{"instructions", (*bench).instructions},
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	if len(os.Args) > 3 && os.Args[1] == floorCommand {
		if err := runUnderFloor(floor(os.Args[2]), os.Args[3:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	var b bench
	pflag.IntVar(&b.rounds, "rounds", 15, "how often to take each measurement")
	pflag.StringVar(&b.qtrace, "qtrace", "bin/qtrace", "the program to measure")
	pflag.Parse()
	if err := b.run(pflag.Args()); err != nil {
		log.Fatal(err)
	}
}

// run takes the named measurements, or all.
func (b *bench) run(names []string) (err error) {
	var known []string
	for _, m := range measurements {
		known = append(known, m.name)
	}
	if i := slices.IndexFunc(names, func(name string) bool { return !slices.Contains(known, name) }); i >= 0 || b.rounds < 1 {
		return fmt.Errorf("give at least one round, and names from: %s", strings.Join(known, ", "))
	}
	if b.qtrace, err = filepath.Abs(b.qtrace); err != nil {
		return err
	}
	if b.self, err = os.Executable(); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "qtrace-bench-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(b.dir) }()
	if b.workload, err = guest.BuildWorkload("cost", b.dir); err != nil {
		return err
	}
	fmt.Println("| Work | qtrace | Floor | perf | Target | Met |\n|---|---|---|---|---|---|")
	for _, m := range measurements {
		if len(names) > 0 && !slices.Contains(names, m.name) {
			continue
		}
		rows, err := m.measure(b)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		for _, r := range rows {
			var met string
			if r.target != "" {
				met = map[bool]string{true: "yes", false: "no"}[r.met]
			}
			fmt.Printf("| %s | %s | %s | %s | %s | %s |\n", r.work, r.qtrace, r.floor, r.perf, r.target, met)
		}
	}
	return nil
}
