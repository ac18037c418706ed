package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"qtrace/trace"
)

// GroupState is the result of the attempt to attach a group.
type GroupState struct {
	*Group
	Mechanism trace.Mechanism // [trace.MechanismAuto] unless it is attached
	// Err says why the group is missing. It is nil too if the kernel lacks the feature that the group watches.
	Err   error
	links []link.Link
}

// Groups returns the groups that have been tried.
func (k *Kernel) Groups() []GroupState { return slices.Concat(k.groups, k.rdmaGroups) }

// Mechanism returns what a group is attached by, or [trace.MechanismAuto].
func (k *Kernel) Mechanism(group string) trace.Mechanism {
	for _, state := range k.Groups() {
		if state.Name == group {
			return state.Mechanism
		}
	}
	return trace.MechanismAuto
}

// Hook loads the fault programs, and attaches each group that is not on the RDMA
// modules, by the given mechanism or the cheapest that works. It fails only if
// there can be no trace, or if the memory calls cannot have the mechanism that was asked for.
func (k *Kernel) Hook(wanted trace.Mechanism) (err error) {
	if mayPreempt() {
		if k.spares, err = newSpares(); err != nil {
			return err
		}
	}
	jobs := []func() error{
		func() (err error) { k.begin, k.shared.BeginProgram, err = k.loadWithID(bpfProgFaultBegin); return err },
		func() (err error) { k.end, k.shared.EndProgram, err = k.loadWithID(bpfProgFaultEnd); return err },
	}
	chosen := slices.DeleteFunc(slices.Clone(groups), func(g *Group) bool { return g.RDMA || g.needed != nil && !g.needed(k.config) })
	k.groups = make([]GroupState, len(chosen))
	for i, g := range chosen {
		jobs = append(jobs, func() error {
			k.groups[i] = k.attachGroup(g, wanted)
			if err := k.groups[i].Err; err != nil && (g.required || g.Name == GroupCalls && wanted != trace.MechanismAuto) {
				return fmt.Errorf("attach the hook group %s: %w", g.Name, err)
			}
			return nil
		})
	}
	return inParallel(jobs)
}

// HookRDMA attaches the groups on the RDMA modules, which must be loaded, in place of any earlier ones.
func (k *Kernel) HookRDMA(wanted trace.Mechanism) {
	detach(linksOf(k.rdmaGroups))
	k.rdmaGroups = nil
	err := k.restorePrograms()
	for _, g := range groups {
		switch {
		case !g.RDMA:
		case err != nil:
			k.rdmaGroups = append(k.rdmaGroups, GroupState{Group: g, Err: err})
		default:
			k.rdmaGroups = append(k.rdmaGroups, k.attachGroup(g, wanted))
		}
	}
}

// mechanisms lists those to try, in order. A group that cannot have the wanted one takes what it can.
func (g *Group) mechanisms(wanted trace.Mechanism) (possible []trace.Mechanism) {
	if g.functions != nil {
		possible = append(possible, trace.MechanismFentry, trace.MechanismKprobe)
	}
	if g.tracepoints != nil {
		possible = append(possible, trace.MechanismTracepoint)
	}
	switch {
	case !slices.Contains(possible, wanted):
		return possible
	case g.configurable:
		// A function may lack BTF or be inlined, so only the last mechanism shows that the kernel lacks the feature.
		return possible[slices.Index(possible, wanted):]
	}
	return []trace.Mechanism{wanted}
}

func (k *Kernel) attachGroup(g *Group, wanted trace.Mechanism) GroupState {
	if g.perfProgram != "" {
		return k.loadSwitches(g)
	}
	var failure error
	for _, mechanism := range g.mechanisms(wanted) {
		links, err := k.attachBy(mechanism, g)
		if err == nil {
			return GroupState{Group: g, Mechanism: mechanism, links: links}
		}
		detach(links)
		// A mechanism that the kernel lacks says less than one that it has and that failed.
		if failure == nil || !errors.Is(err, errNoKprobes) {
			failure = fmt.Errorf("by %s: %w", mechanism, err)
		}
	}
	if g.configurable && (errors.Is(failure, os.ErrNotExist) || errors.Is(failure, errNoFunction)) {
		failure = nil
	}
	return GroupState{Group: g, Err: failure}
}

// attachBy returns the links that it made, also with an error.
func (k *Kernel) attachBy(mechanism trace.Mechanism, g *Group) ([]link.Link, error) {
	if mechanism != trace.MechanismTracepoint {
		return k.attachFunctions(mechanism, g)
	}
	links := make([][]link.Link, len(g.tracepoints))
	var jobs []func() error
	for i, hook := range g.tracepoints {
		jobs = append(jobs, func() (err error) { links[i], err = k.attachTracepoint(hook); return err })
	}
	err := inParallel(jobs)
	return slices.Concat(links...), err
}

func (k *Kernel) attachTracepoint(hook tracepointHook) (links []link.Link, err error) {
	for _, name := range hook {
		if links, err = k.attachCopies(name, ""); err == nil {
			break
		}
		if err = fmt.Errorf("%s: %w", k.spec.Programs[name].AttachTo, err); !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	return links, err
}

func (k *Kernel) loadWithID(name string) (*ebpf.Program, uint32, error) {
	program, err := k.load(name)
	if err != nil {
		return nil, 0, err
	}
	info, err := program.Info()
	if err != nil {
		return nil, 0, err
	}
	id, _ := info.ID()
	return program, uint32(id), nil
}

// inParallel spreads the verifier's work over the CPUs, and returns the first job's error.
func inParallel(jobs []func() error) error {
	errs := make([]error, len(jobs))
	var all sync.WaitGroup
	for i, job := range jobs {
		all.Go(func() { errs[i] = job() })
	}
	all.Wait()
	return cmp.Or(errs...)
}

func linksOf(states []GroupState) (links []link.Link) {
	for _, state := range states {
		links = append(links, state.links...)
	}
	return links
}

// detach closes links in parallel, since each waits for a grace period.
func detach(links []link.Link) {
	var all sync.WaitGroup
	for _, l := range links {
		all.Go(func() { _ = l.Close() }) // closing a descriptor frees it, whatever the result
	}
	all.Wait()
}
