package probes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/probes/internal/decode"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
)

// selection is the part of a [Target] that keeps finding processes. A nil selection finds none.
type selection struct {
	name   string
	cgroup string // as in /proc/PID/cgroup
	folder string // of the cgroup
	root   uint64 // the id of the cgroup at the top of the mount
	rdma   bool

	workloads *workloadSelection

	candidates []int
	missed     bool // a process that matched has ended untraced
	found      bool
	// No hook sees a process move into a cgroup, so its members are listed now and then.
	members  map[int]bool
	listedAt time.Time
	kernel   *kernel.Kernel
}

// cgroupMounts are where version 2 is mounted: beside version 1, or alone.
var cgroupMounts = []string{"/sys/fs/cgroup/unified", "/sys/fs/cgroup"}

func newSelection(target Target) (*selection, error) {
	const commBytes = 15 // the kernel cuts names short
	workloads := newWorkloadSelection(target)
	if target.Name == "" && target.Cgroup == "" && !target.All && workloads == nil {
		if len(target.PIDs) == 0 {
			return nil, errors.New("the target selects no process")
		}
		return nil, nil //nolint:nilnil // a nil selection is one that finds nothing
	}
	s := &selection{name: target.Name[:min(len(target.Name), commBytes)], rdma: target.All, workloads: workloads}
	if workloads != nil {
		s.root = kernel.WorkloadCgroup
	}
	if target.Cgroup == "" {
		return s, nil
	}
	group := path.Join("/", target.Cgroup)
	for _, mount := range cgroupMounts {
		s.cgroup = path.Join("/", strings.TrimPrefix(group, mount))
		s.folder = path.Join(mount, s.cgroup)
		var top unix.Stat_t
		if _, err := os.Stat(path.Join(s.folder, "cgroup.controllers")); err == nil && unix.Stat(mount, &top) == nil {
			s.root = top.Ino
			return s, nil
		}
	}
	return nil, fmt.Errorf("no cgroup %s; give a path of cgroup v2, as the line 0:: of /proc/PID/cgroup does", target.Cgroup)
}

// scan returns the processes that match now.
func (s *selection) scan(k *kernel.Kernel) []int {
	if s == nil {
		return nil
	}
	s.kernel = k
	pids := s.newMembers()
	if s.cgroup == "" {
		pids = proc.Processes()
	}
	return s.matching(pids, s.rdma)
}

// rescan makes candidates of the new members of the cgroup, the pods or the jobs.
func (s *selection) rescan() {
	const every = 2 * time.Second
	switch {
	case s == nil:
	case s.cgroup == "" && s.workloads != nil && !s.rdma:
		s.candidates = append(s.candidates, s.workloads.newMembers(func() []int { return s.scan(s.kernel) })...)
	case time.Since(s.listedAt) >= every:
		s.candidates = append(s.candidates, s.matching(s.newMembers(), s.rdma)...)
	}
}

// scanAtEnd makes candidates of the processes that came to match with no hook to
// tell: by a move into the cgroup, or by taking the name.
func (s *selection) scanAtEnd() {
	// One that has only opened a device is rightly not yet traced.
	if s != nil && !s.rdma {
		s.candidates = append(s.candidates, s.scan(s.kernel)...)
	}
}

// onCandidate takes the record of an exec, an exit or a first use of RDMA. Such a use needs no further check.
func (s *selection) onCandidate(r *kernel.Candidate) {
	pid := int(r.Head.Pid)
	switch {
	case pid == 0: // it is of another PID namespace
	case r.Trigger == kernel.TriggerExit && kernel.String(r.Comm[:]) == proc.CopierName:
	case s.name != "" && s.name != kernel.String(r.Comm[:]):
	case r.HasCgroup && s.cgroup != "" && !s.containsCgroup(r.Cgroup.Path()):
	case r.Trigger != kernel.TriggerExit && s.matches(pid, false):
		s.candidates, s.found = append(s.candidates, pid), true
	case s.root != 0 && !r.HasCgroup:
	case s.workloads.keepsEnded(kernel.String(r.Comm[:]), r.Cgroup.Path()):
		s.missed, s.found = true, true
	}
}

// forget drops a process that was traced to its end, such as the child of another.
func (s *selection) forget(pid int) {
	if s != nil {
		s.candidates = slices.DeleteFunc(s.candidates, func(other int) bool { return other == pid })
	}
}

func (s *selection) hasCandidates() bool { return s != nil && (len(s.candidates) > 0 || s.missed) }

// takeCandidates returns the processes that were seen to match, and whether another has ended untraced.
func (s *selection) takeCandidates() (pids []int, missed bool) {
	if s == nil {
		return nil, false
	}
	pids, missed = s.candidates, s.missed
	s.candidates, s.missed = nil, false
	return pids, missed
}

// containsCgroup reports whether a cgroup is the selected one, or below it.
func (s *selection) containsCgroup(cgroup string) bool {
	return strings.HasPrefix(cgroup+"/", strings.TrimSuffix(s.cgroup, "/")+"/")
}

func (s *selection) newMembers() (pids []int) {
	if s.cgroup == "" {
		return nil
	}
	members := map[int]bool{}
	// A group that is removed meanwhile has no members.
	_ = filepath.WalkDir(s.folder, func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			for word := range strings.FieldsSeq(proc.Setting(path.Join(name, "cgroup.procs"))) {
				pid, _ := strconv.Atoi(word)
				if members[pid] = true; !s.members[pid] {
					pids = append(pids, pid)
				}
			}
		}
		return nil
	})
	s.members, s.listedAt = members, time.Now()
	slices.Sort(pids)
	return pids
}

func (s *selection) matching(pids []int, checkRDMA bool) []int {
	pids = slices.DeleteFunc(pids, func(pid int) bool { return pid == os.Getpid() || !s.matches(pid, checkRDMA) })
	s.found = s.found || len(pids) > 0
	return pids
}

func (s *selection) matches(pid int, checkRDMA bool) bool {
	if s.name != "" && proc.Setting(fmt.Sprintf("/proc/%d/comm", pid)) != s.name {
		return false
	}
	folder, err := proc.OpenLive(pid)
	if err != nil {
		return false
	}
	defer folder.Close()
	if s.cgroup != "" && !s.containsCgroup(folder.Cgroup()) {
		return false
	}
	return s.workloads.keeps(folder, func() bool { return !checkRDMA || s.usesRDMA(folder) })
}

func (s *selection) usesRDMA(folder proc.Folder) bool {
	for range s.kernel.UverbsFiles(kernel.Task(folder.FD)) {
		return true
	}
	mappings, _ := folder.Mappings() // a process that cannot be read has none
	return slices.ContainsFunc(mappings, func(m proc.Mapping) bool { return m.Name == decode.RegistryName })
}

func (s *selection) warnIfNoMatch(d *decode.Decoder) {
	if s == nil || s.found && s.workloads == nil {
		return
	}
	var wanted []string
	if s.name != "" {
		wanted = append(wanted, "is called "+s.name)
	}
	if s.cgroup != "" {
		wanted = append(wanted, "is in the cgroup "+s.cgroup)
	}
	if s.rdma {
		wanted = append(wanted, "uses RDMA")
	}
	if s.workloads != nil {
		s.workloads.reportUnmatched(d, wanted)
		return
	}
	d.Warn("no process was found that " + strings.Join(wanted, " and "))
}
