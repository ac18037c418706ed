package probes

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qtrace/internal/enum"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// Health is the result of a [Check].
type Health uint8

// The results of a check.
const (
	Healthy Health = iota
	Limited        // tracing works, but sees less or costs more
	Broken         // tracing does not work
)

var healthNames = enum.New[Health]("health", "ok", "limited", "failed")

func (h Health) String() string { return healthNames.Name(h) }

// MarshalText returns the name.
func (h Health) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// Check is one thing that tracing depends on.
type Check struct {
	Name   string `json:"name"`
	Health Health `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy"` // empty if it is healthy
}

func healthy(name, detail string) Check { return Check{Name: name, Detail: detail} }

// broken splits an error that reads "cause; remedy", as those of this package do.
func broken(name string, err error) Check {
	cause, remedy, _ := strings.Cut(explain(err).Error(), "; ")
	return Check{name, Broken, cause, remedy}
}

func (o obstacle) check(name string) Check { return Check{name, Broken, o.cause, o.remedy} }

// Diagnose says what works on this host. It reads the settings that bear on
// tracing and, unless one of them forbids it, traces a few faults of its own.
func Diagnose(options Options) []Check {
	checks := []Check{checkHost(), checkBTF(), checkPrivileges(), checkLockdown(), checkPerfSetting(), checkBPFSettings()}
	if err := proc.Check(); err != nil {
		checks = append(checks, broken("proc", err))
	}
	for _, check := range checks {
		if check.Health == Broken {
			return checks
		}
	}
	return append(checks, try(options)...)
}

func checkHost() Check {
	host := proc.Host()
	detail := fmt.Sprintf("Linux %s, %s, %d KiB pages", host.Kernel, host.Arch, host.PageSize>>10)
	if host.THP != "" {
		detail += ", transparent huge pages " + host.THP
	}
	return healthy("host", detail)
}

func checkBTF() Check {
	if _, err := os.Stat(kernel.BTFPath); errors.Is(err, os.ErrNotExist) {
		return broken("btf", kernel.ErrNoBTF)
	}
	return healthy("btf", kernel.BTFPath)
}

func checkPrivileges() Check {
	const name = "privileges"
	switch {
	case noPrivilege.present():
		return noPrivilege.check(name)
	case userNamespace.present():
		return userNamespace.check(name)
	case !proc.HasCapability(unix.CAP_SYS_PTRACE):
		return Check{name, Limited, "without CAP_SYS_PTRACE, only this user's own processes can be inspected", noPrivilege.remedy}
	case os.Geteuid() == 0:
		return healthy(name, "root")
	}
	return healthy(name, "not root, with the capabilities that tracing needs")
}

func checkLockdown() Check {
	switch mode := lockdownMode(); {
	case lockdown.present():
		return lockdown.check("lockdown")
	case mode == "":
		return healthy("lockdown", "not shown: the kernel has none, or securityfs is not mounted")
	default:
		return healthy("lockdown", mode)
	}
}

func checkPerfSetting() Check {
	if paranoia.present() {
		return paranoia.check("perf")
	}
	return healthy("perf", "kernel.perf_event_paranoid is "+proc.Setting(paranoiaPath))
}

func checkBPFSettings() Check {
	if proc.Setting("/proc/sys/net/core/bpf_jit_enable") == "0" {
		return Check{"bpf", Limited, "net.core.bpf_jit_enable is 0, so the probes are interpreted and cost more", "set that sysctl to 1"}
	}
	level := proc.Setting("/proc/sys/kernel/unprivileged_bpf_disabled")
	if level == "" {
		return Check{"bpf", Broken, "this kernel has no BPF", "use one built with CONFIG_BPF_SYSCALL"}
	}
	return healthy("bpf", "kernel.unprivileged_bpf_disabled is "+level+", which does not apply to CAP_BPF")
}

// try loads and attaches all that a trace would.
func try(options Options) []Check {
	options.Latency, options.Warm = true, nil
	s, err := newSession(options, trace.ModeRun)
	if err != nil {
		return []Check{broken("probes", err)}
	}
	defer s.Close()
	return slices.Concat([]Check{s.tryFaults(), s.checkCauses(), s.checkHooks()}, s.checkGroups(), []Check{s.checkFork(), s.tryWarming()}, s.checkDevices())
}

func (s *Session) checkCauses() Check {
	if !s.kernel.CanWalkPages() {
		return Check{"causes", Limited, "the page tables cannot be read, so faults have no cause and buffers no residency", "report this kernel and machine"}
	}
	return healthy("causes", "the page tables can be read")
}

func (s *Session) checkHooks() Check {
	switch mechanism := s.kernel.Mechanism(kernel.GroupCalls); mechanism {
	case trace.MechanismAuto:
		return Check{"hooks", Limited, "no mechanism works for the memory calls", groupRemedy}
	case trace.MechanismTracepoint:
		return Check{
			"hooks", Limited, "raw tracepoints, which slow every system call on the host while qtrace runs",
			"use a kernel that grants fentry or kprobes",
		}
	default:
		return healthy("hooks", mechanism.String())
	}
}

const groupRemedy = "use a kernel that grants fentry or kprobes; if this one does, report it with this output"

// checkGroups has one check for the hook groups that are attached, and one for each that is missing.
func (s *Session) checkGroups() []Check {
	var attached []string
	var missing []Check
	for _, group := range s.kernel.Groups() {
		if group.Err != nil {
			detail := fmt.Sprintf("%s is missing, so %s cannot be seen: %v", group.Name, group.Sees, group.Err)
			missing = append(missing, Check{"groups", Limited, detail, groupRemedy})
		} else if group.Mechanism != trace.MechanismAuto {
			attached = append(attached, group.Name)
		}
	}
	return append([]Check{healthy("groups", strings.Join(attached, ", "))}, missing...)
}

func (s *Session) checkFork() Check {
	const remedy = "run RDMA programs that fork with RDMAV_FORK_SAFE=1"
	switch all, small := s.kernel.CopiesPinnedPages(); {
	case small:
		return Check{"fork", Limited, "fork copies pinned pages, but not those of hugetlb", remedy + ", and RDMAV_HUGEPAGES_SAFE=1"}
	case all == trace.No:
		return Check{"fork", Limited, "fork does not copy pinned pages", remedy}
	}
	return healthy("fork", "fork copies pinned pages, so programs need no RDMAV_FORK_SAFE")
}
