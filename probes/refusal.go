package probes

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
)

const paranoiaPath = "/proc/sys/kernel/perf_event_paranoid"

// obstacle is a known reason for the kernel to refuse tracing.
type obstacle struct {
	present       func() bool
	cause, remedy string
}

var (
	noPrivilege = obstacle{
		func() bool {
			return !proc.HasCapability(unix.CAP_SYS_ADMIN) && (!proc.HasCapability(unix.CAP_BPF) || !proc.HasCapability(unix.CAP_PERFMON))
		},
		"permission denied", "run as root, or grant CAP_BPF, CAP_PERFMON and CAP_SYS_PTRACE",
	}
	userNamespace = obstacle{
		func() bool {
			users := strings.Join(strings.Fields(proc.Setting("/proc/self/uid_map")), " ")
			return users != "" && users != "0 0 4294967295"
		},
		"permission denied in a user namespace", "run as root on the host, or in a container that shares the host's users",
	}
	lockdown = obstacle{
		func() bool { return lockdownMode() == "confidentiality" },
		"the kernel is in lockdown, which keeps BPF from reading its memory", "boot with lockdown=integrity, or without lockdown",
	}
	lowMemlock = obstacle{
		kernel.MemlockMayBeTooLow,
		"permission denied, and before Linux 5.11 BPF memory counts against the memlock limit", "run as root, grant CAP_SYS_RESOURCE, or set ulimit -l unlimited",
	}
	// Debian and Ubuntu add the levels above 2.
	paranoia = obstacle{
		func() bool {
			level, _ := strconv.Atoi(proc.Setting(paranoiaPath))
			return level > 2 && !proc.HasCapability(unix.CAP_SYS_ADMIN)
		},
		"kernel.perf_event_paranoid is above 2, where CAP_PERFMON is not enough", "run as root, grant CAP_SYS_ADMIN, or set that sysctl to 2",
	}
)

func lockdownMode() string { return proc.Choice("/sys/kernel/security/lockdown") }

// refusal is an error of the kernel's, put in the words of its likely cause.
type refusal struct {
	obstacle
	err error
}

func (r refusal) Error() string { return r.cause + "; " + r.remedy }
func (r refusal) Unwrap() error { return r.err }

// explain gives a refusal its cause and remedy. Other errors pass as they are.
func explain(err error) error {
	denied := errors.Is(err, fs.ErrPermission)
	// Under lockdown the verifier calls the helpers that read kernel memory unknown.
	helperUnknown := err != nil && strings.Contains(err.Error(), "bpf_probe_read")
	switch {
	case errors.Is(err, unix.EMFILE):
		return fmt.Errorf("%w; each thread takes four descriptors, so raise ulimit -Hn", err)
	case !denied && !helperUnknown:
		return err
	case denied && noPrivilege.present():
		return refusal{noPrivilege, err}
	case denied && userNamespace.present():
		return refusal{userNamespace, err}
	case helperUnknown || lockdown.present():
		return refusal{lockdown, err}
	case kernel.IsRejected(err):
		return fmt.Errorf("%w; the kernel's verifier rejects this program, so please report that with the output of uname -a", err)
	case paranoia.present():
		return refusal{paranoia, err}
	case errors.Is(err, unix.EPERM) && lowMemlock.present():
		return refusal{lowMemlock, err}
	}
	return fmt.Errorf("%w; a seccomp filter or a security module may forbid it, and qtrace doctor may say more", err)
}
