package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Witnessed goes before a command, and makes its workloads write the log that
// workloads/witness.h describes.
const Witnessed = "WITNESS=witness "

// NoVerb stands for a fault in the application's own write to a ring.
const NoVerb = "-"

// Extent is a range of addresses.
type Extent struct{ Address, Bytes uint64 }

// Contains reports whether the address is in the range.
func (e Extent) Contains(address uint64) bool { return address-e.Address < e.Bytes }

// Extent returns the buffer's range.
func (b Buffer) Extent() Extent { return Extent{b.Start(), b.Bytes} }

// RDMAObject has the number 0 where a workload cannot know it.
type RDMAObject struct {
	PID            int
	Device, Object string
	Number         int
}

// Owner returns the object that the buffer belongs to.
func (b Buffer) Owner() RDMAObject { return RDMAObject{b.PID, b.Device, b.Object, b.Number} }

func (o RDMAObject) matches(other RDMAObject) bool {
	if o.Number == 0 {
		other.Number = 0
	}
	return o == other
}

// Ring is what both a report and the stand-in driver say of a buffer.
type Ring struct {
	RDMAObject
	Kind string
	Extent
}

// Ring returns the buffer as the stand-in driver would list it.
func (b Buffer) Ring() Ring { return Ring{b.Owner(), b.Kind, b.Extent()} }

func (r Ring) String() string {
	return fmt.Sprintf("pid %d %s %s %d %s %#x+%d", r.PID, r.Device, r.Object, r.Number, r.Kind, r.Address, r.Bytes)
}

// Fault is a fault that a workload saw itself take in the data path.
type Fault struct {
	Verb    string
	on      RDMAObject // what the workload was posting to
	address uint64
	Ring    *Ring // nil outside the stand-in's list
	inFile  bool
}

// Witness is what all the workloads in one folder logged of their own faults.
type Witness struct {
	Rings   []Ring
	Maps    map[int][]Extent // of uverbs files, by process
	Faults  []Fault
	PerVerb map[string]int // by getrusage
}

// ReadWitness reads the logs and removes them.
func (g *Guest) ReadWitness() Witness {
	g.T.Helper()
	return g.readLogs(func(rounds []string) []string { return rounds })
}

// ReadLastRounds is the Witness of what exists now, without any fault.
func (g *Guest) ReadLastRounds() Witness {
	g.T.Helper()
	w := g.readLogs(func(rounds []string) []string { return rounds[len(rounds)-1:] })
	w.Faults, w.PerVerb = nil, nil
	return w
}

func (g *Guest) readLogs(choose func(rounds []string) []string) Witness {
	g.T.Helper()
	paths, _ := filepath.Glob(filepath.Join(g.Dir, "witness.*"))
	if len(paths) == 0 {
		g.T.Fatal("no workload left a log")
	}
	w := Witness{Maps: map[int][]Extent{}, PerVerb: map[string]int{}}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		Must(g.T, err)
		Must(g.T, os.Remove(path))
		rounds, complete := strings.CutSuffix(string(text), "end\n")
		if !complete {
			g.T.Fatalf("%s is cut short:\n%s", path, text)
		}
		for _, round := range choose(strings.Split(rounds, "end\n")) {
			w.addRound(g.T, int(ParseNumber(g.T, filepath.Ext(path)[1:])), round)
		}
	}
	return w
}

func (w *Witness) addRound(t testing.TB, pid int, round string) {
	t.Helper()
	var rings []Ring
	var files []Extent
	var faults []Fault
	for line := range strings.Lines(round) {
		words := strings.Fields(line)
		object := func(at int) RDMAObject {
			return RDMAObject{pid, words[at], words[at+1], int(ParseNumber(t, words[at+2]))}
		}
		span := func(at int) Extent { return Extent{ParseNumber(t, words[at]), ParseNumber(t, words[at+1])} }
		switch words[0] {
		case "ring":
			rings = append(rings, Ring{object(1), words[4], span(5)})
		case "map":
			w.Maps[pid] = append(w.Maps[pid], span(1))
		case "file":
			files = append(files, span(1))
		case "window":
			if count := int(ParseNumber(t, words[5])); count > 0 && words[1] != NoVerb {
				w.PerVerb[words[1]] += count
			}
			for _, address := range words[6:] {
				faults = append(faults, Fault{Verb: words[1], on: object(2), address: ParseNumber(t, address)})
			}
		}
	}
	for _, f := range faults {
		if i := slices.IndexFunc(rings, func(r Ring) bool { return r.Contains(f.address) }); i >= 0 {
			f.Ring = &rings[i]
		}
		f.inFile = slices.ContainsFunc(files, func(e Extent) bool { return e.Contains(f.address) })
		w.Faults = append(w.Faults, f)
	}
	w.Rings = append(w.Rings, rings...)
}
