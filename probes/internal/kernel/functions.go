package kernel

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"

	"qtrace/trace"
)

var (
	errNoFunction = errors.New("no such function")
	errNoKprobes  = errors.New("this kernel has no kprobes")
)

// attacher puts a program on a function's entry or its return. It returns the links that it made, also with an error.
type attacher func(function, program string, onReturn bool) ([]link.Link, error)

// attachFunctions returns the links that it made, also with an error.
func (k *Kernel) attachFunctions(mechanism trace.Mechanism, g *Group) ([]link.Link, error) {
	hooks, kprobe := g.functions, k.kprobeAttacher()
	first, rest, run := kprobe, kprobe, inParallel
	if mechanism == trace.MechanismFentry {
		var modules []string
		// The library reads a module's types without the lock on those of the kernel, which they refer to.
		if g.RDMA {
			modules, run = rdmaModules, inSequence
		}
		described := map[string]bool{}
		for _, h := range hooks {
			for _, function := range h.names {
				described[function] = k.describes(function, modules)
			}
		}
		fentryOr := func(otherwise attacher) attacher {
			return func(function, program string, onReturn bool) ([]link.Link, error) {
				if described[function] {
					return k.attachFentry(function, program, onReturn)
				}
				return otherwise(function, program, onReturn)
			}
		}
		first = fentryOr(func(string, string, bool) ([]link.Link, error) { return nil, fmt.Errorf("%w in BTF", errNoFunction) })
		// Older versions of pahole leave out a function that overrides a weak one, as many system calls do.
		rest = fentryOr(kprobe)
	}
	links := make([][]link.Link, len(hooks))
	var jobs []func() error
	for i := 1; i < len(hooks); i++ {
		jobs = append(jobs, func() (err error) { links[i], err = hooks[i].attach(rest); return err })
	}
	// One hook shows whether the kernel grants the mechanism at all.
	var err error
	if links[0], err = hooks[0].attach(first); err == nil {
		err = run(jobs)
	}
	return slices.Concat(links...), err
}

func inSequence(jobs []func() error) error {
	for _, job := range jobs {
		if err := job(); err != nil {
			return err
		}
	}
	return nil
}

// attach hooks the return first, so that no call is seen to begin and not to end.
func (h functionHook) attach(attach attacher) (links []link.Link, err error) {
	for _, function := range h.names {
		for i, program := range []string{h.exit, h.entry} {
			if program == "" {
				continue
			}
			var attached []link.Link
			attached, err = attach(function, program, i == 0)
			if links = append(links, attached...); err != nil {
				err = fmt.Errorf("%s: %w", function, err)
				break
			}
		}
		if !errors.Is(err, errNoFunction) && !errors.Is(err, errNoKprobes) {
			break
		}
	}
	return links, err
}

func (k *Kernel) attachFentry(function, program string, onReturn bool) ([]link.Link, error) {
	if onReturn {
		return k.attachCopies(program+"_fexit", function)
	}
	return k.attachCopies(program+"_fentry", function)
}

// describes reports whether the kernel or one of the modules has BTF for a function.
func (k *Kernel) describes(function string, modules []string) bool {
	has := func(types *btf.Spec, err error) bool {
		var found *btf.Func
		return err == nil && types.TypeByName(function, &found) == nil
	}
	return has(k.Types.Kernel()) || slices.ContainsFunc(modules, func(name string) bool { return has(k.Types.Module(name)) })
}

// kprobeAttacher loads each program once, however many functions it goes on.
func (k *Kernel) kprobeAttacher() attacher {
	var mu sync.Mutex
	programs := map[string]*ebpf.Program{}
	return func(function, program string, onReturn bool) (_ []link.Link, err error) {
		if !HasKprobes() {
			return nil, errNoKprobes
		}
		name, attach := program+"_kprobe", link.Kprobe
		if onReturn {
			name, attach = program+"_kretprobe", link.Kretprobe
		}
		mu.Lock()
		defer mu.Unlock()
		if programs[name] == nil {
			if programs[name], err = k.load(name); err != nil {
				return nil, err
			}
			k.countMisses(&hookRuns{first: programs[name]})
		}
		attached, err := attach(function, programs[name], nil)
		if errors.Is(err, os.ErrNotExist) {
			return nil, errNoFunction
		} else if err != nil {
			return nil, err
		}
		k.kprobes.Store(true)
		return []link.Link{attached}, nil
	}
}

// HasKprobes reports whether kprobes can be opened as perf events. Otherwise the
// library would create them in tracefs, where they outlive a SIGKILL.
func HasKprobes() bool {
	_, err := os.Stat("/sys/bus/event_source/devices/kprobe")
	return err == nil
}
