package kernel

import (
	"os"
	"slices"
	"strings"
	"testing"

	"qtrace/trace"
)

func TestGroupsAndProgramsMatch(t *testing.T) {
	spec, err := loadBpf()
	must(t, err)
	used := map[string]bool{bpfProgRunCommand: true, bpfProgTryCast: true, bpfProgFaultBegin: true, bpfProgFaultEnd: true}
	for _, g := range groups {
		names := slices.Concat(g.tracepoints...)
		if g.perfProgram != "" {
			names = append(names, g.perfProgram)
		}
		for _, f := range g.functions {
			if f.entry != "" {
				names = append(names, f.entry+"_fentry", f.entry+"_kprobe")
			}
			if f.exit != "" {
				names = append(names, f.exit+"_fexit", f.exit+"_kretprobe")
			}
		}
		for _, name := range names {
			if used[name] = true; spec.Programs[name] == nil {
				t.Errorf("the group %s names %s, which is no program", g.Name, name)
			}
		}
	}
	for name := range spec.Programs {
		if !used[name] {
			t.Errorf("the program %s is in no group", name)
		}
	}
}

func TestEveryGroupIsExplained(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/production.md")
	must(t, err)
	for _, g := range groups {
		if !strings.Contains(string(manual), "| `"+g.Name+"` |") {
			t.Errorf("docs/production.md has no row for the group %s", g.Name)
		}
		if g.Sees == "" && !g.required {
			t.Errorf("the group %s does not say what it sees", g.Name)
		}
	}
}

func TestMechanismsOfAGroup(t *testing.T) {
	const auto, fentry, kprobe, tracepoint = trace.MechanismAuto, trace.MechanismFentry, trace.MechanismKprobe, trace.MechanismTracepoint
	for _, c := range []struct {
		group  string
		wanted trace.Mechanism
		tried  []trace.Mechanism
	}{
		{GroupCalls, auto, []trace.Mechanism{fentry, kprobe, tracepoint}},
		{GroupCalls, kprobe, []trace.Mechanism{kprobe}},
		{GroupRDMAObjects, fentry, []trace.Mechanism{fentry}},
		{GroupRDMAObjects, tracepoint, []trace.Mechanism{fentry, kprobe}},
		{"processes", fentry, []trace.Mechanism{tracepoint}},
		{"io-uring", kprobe, []trace.Mechanism{kprobe, tracepoint}},
	} {
		g := groups[slices.IndexFunc(groups, func(g *Group) bool { return g.Name == c.group })]
		if got := g.mechanisms(c.wanted); !slices.Equal(got, c.tried) {
			t.Errorf("%s with --hooks %s tries %v, want %v", c.group, c.wanted, got, c.tried)
		}
	}
}
