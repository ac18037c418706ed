package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// witnessed, before a command, makes its workloads keep the account that
// workloads/witness.h describes.
const witnessed = "WITNESS=witness "

// noVerb stands for a fault in the application's own write to a ring.
const noVerb = "-"

type extent struct{ Address, Bytes uint64 }

func (e extent) holds(address uint64) bool { return address-e.Address < e.Bytes }

func (b jsonBuffer) extent() extent { return extent{b.start(), b.Bytes} }

// rdmaObject has the number 0 where a workload cannot know it.
type rdmaObject struct {
	PID            int
	Device, Object string
	Number         int
}

func (b jsonBuffer) object() rdmaObject { return rdmaObject{b.PID, b.Device, b.Object, b.Number} }

func (o rdmaObject) admits(other rdmaObject) bool {
	if o.Number == 0 {
		other.Number = 0
	}
	return o == other
}

type namedRing struct {
	rdmaObject
	Kind string
	extent
}

func (b jsonBuffer) ring() namedRing { return namedRing{b.object(), b.Kind, b.extent()} }

func (r namedRing) String() string {
	return fmt.Sprintf("pid %d %s %s %d %s %#x+%d", r.PID, r.Device, r.Object, r.Number, r.Kind, r.Address, r.Bytes)
}

// seenFault is a fault that a workload saw itself take in the data path.
type seenFault struct {
	verb    string
	on      rdmaObject // what the workload was posting to
	address uint64
	ring    *namedRing // nil outside the stand-in's list
	inFile  bool
}

// testimony is the account of all the workloads that ran in one folder.
type testimony struct {
	rings   []namedRing
	maps    map[int][]extent // of uverbs files, by process
	faults  []seenFault
	perVerb map[string]int // by getrusage
}

// testimony reads the accounts and removes them.
func (l *lab) testimony() testimony {
	l.t.Helper()
	return l.readAccounts(func(rounds []string) []string { return rounds })
}

// lastRounds is the testimony of what exists now, without any fault.
func (l *lab) lastRounds() testimony {
	l.t.Helper()
	w := l.readAccounts(func(rounds []string) []string { return rounds[len(rounds)-1:] })
	w.faults, w.perVerb = nil, nil
	return w
}

func (l *lab) readAccounts(choose func(rounds []string) []string) testimony {
	l.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(l.dir, "witness.*"))
	if len(paths) == 0 {
		l.t.Fatal("no workload left an account")
	}
	w := testimony{maps: map[int][]extent{}, perVerb: map[string]int{}}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		must(l.t, err)
		must(l.t, os.Remove(path))
		rounds, complete := strings.CutSuffix(string(text), "end\n")
		if !complete {
			l.t.Fatalf("%s is cut short:\n%s", path, text)
		}
		for _, round := range choose(strings.Split(rounds, "end\n")) {
			w.addRound(l.t, int(parseNumber(l.t, filepath.Ext(path)[1:])), round)
		}
	}
	return w
}

func parseNumber(t testing.TB, text string) uint64 {
	t.Helper()
	n, err := strconv.ParseUint(text, 0, 64)
	must(t, err)
	return n
}

func (w *testimony) addRound(t testing.TB, pid int, round string) {
	t.Helper()
	var rings []namedRing
	var files []extent
	var faults []seenFault
	for line := range strings.Lines(round) {
		words := strings.Fields(line)
		object := func(at int) rdmaObject {
			return rdmaObject{pid, words[at], words[at+1], int(parseNumber(t, words[at+2]))}
		}
		span := func(at int) extent { return extent{parseNumber(t, words[at]), parseNumber(t, words[at+1])} }
		switch words[0] {
		case "ring":
			rings = append(rings, namedRing{object(1), words[4], span(5)})
		case "map":
			w.maps[pid] = append(w.maps[pid], span(1))
		case "file":
			files = append(files, span(1))
		case "window":
			if count := int(parseNumber(t, words[5])); count > 0 && words[1] != noVerb {
				w.perVerb[words[1]] += count
			}
			for _, address := range words[6:] {
				faults = append(faults, seenFault{verb: words[1], on: object(2), address: parseNumber(t, address)})
			}
		}
	}
	for _, f := range faults {
		if i := slices.IndexFunc(rings, func(r namedRing) bool { return r.holds(f.address) }); i >= 0 {
			f.ring = &rings[i]
		}
		f.inFile = slices.ContainsFunc(files, func(e extent) bool { return e.holds(f.address) })
		w.faults = append(w.faults, f)
	}
	w.rings = append(w.rings, rings...)
}
