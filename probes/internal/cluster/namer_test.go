package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qtrace/trace"
)

const (
	uid        = "1b4e28ba-2fa1-41d2-883f-0016d3cca427"
	systemdUID = "1b4e28ba_2fa1_41d2_883f_0016d3cca427"
	staticUID  = "0c5e7d171a064276a47211a2f1c63e82"
	sluid      = "sEKNKTV3WPV500"
	self, pid  = 7, 100
)

var (
	id, otherID = strings.Repeat("ab", 32), strings.Repeat("cd", 32)
	trainer     = trace.Workload{Namespace: "ml", Pod: "trainer-0", PodUID: uid, Container: "worker", ContainerID: id}
)

// files are those of a node, by path. The values of links begin with "-> ".
type files map[string]string

var (
	podLogs       = files{"var/log/pods/ml_trainer-0_" + uid + "/worker/0.log": "", "var/log/pods/ml_other_" + staticUID + "/c/0.log": ""}
	containerLogs = files{"var/log/containers/trainer-0_ml_worker-" + id + ".log": "", "var/log/containers/trainer-0_ml_side-car-" + otherID + ".log": ""}
	namespaced    = files{"proc/7/ns/cgroup": "-> cgroup:[4026532301]"}
	podMounts     = files{"proc/100/mountinfo": "1 0 0:1 / / rw - overlay overlay rw\n" +
		"2 1 8:1 /var/lib/kubelet/pods/" + uid + "/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw\n" +
		"3 1 8:1 /pods/" + uid + "/containers/worker/0f3a9c1d /dev/termination-log rw - ext4 /dev/sda1 rw\n"}
)

func in(cgroups string) files { return files{"proc/100/cgroup": cgroups + "\n"} }

func environ(of int, variables ...string) files {
	return files{fmt.Sprintf("proc/%d/environ", of): strings.Join(variables, "\x00")}
}

func under(uid int, title string) files {
	return files{
		"proc/100/status": "Name:\tapp\nPPid:\t90\nUid:\t1000\n", "proc/90/status": "Name:\tsh\nPPid:\t80\nUid:\t1000\n",
		"proc/80/status": fmt.Sprintf("Name:\tslurmstepd\nPPid:\t1\nUid:\t%d\t0\n", uid), "proc/80/cmdline": title + "\x00\x00",
	}
}

func write(t *testing.T, root string, parts ...files) {
	t.Helper()
	for _, part := range parts {
		for name, text := range part {
			path := filepath.Join(root, name)
			err := os.MkdirAll(filepath.Dir(path), 0o755)
			if target, isLink := strings.CutPrefix(text, "-> "); err == nil && isLink {
				err = os.Symlink(target, path)
			} else if err == nil {
				err = os.WriteFile(path, []byte(text), 0o644)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	}
}

func node(t *testing.T, parts ...files) *Namer {
	t.Helper()
	root := t.TempDir()
	write(t, root, parts...)
	return newNamer(root, self)
}

func check(t *testing.T, want, got trace.Workload) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestEachLayoutOfAPod(t *testing.T) {
	slice := "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod" + systemdUID + ".slice/"
	plain := "/kubepods/burstable/pod" + uid + "/"
	for name, cgroups := range map[string]string{
		"cgroupfs":                "0::" + plain + id,
		"cgroupfs, guaranteed":    "0::/kubepods/pod" + uid + "/" + id,
		"cgroupfs, CRI-O":         "0::" + plain + "crio-" + id,
		"systemd, containerd":     "0::" + slice + "cri-containerd-" + id + ".scope",
		"systemd, guaranteed":     "0::/kubepods.slice/kubepods-pod" + systemdUID + ".slice/cri-containerd-" + id + ".scope",
		"systemd, CRI-O and crun": "0::" + slice + "crio-" + id + ".scope/container",
		"systemd, cri-dockerd":    "0::" + slice + "docker-" + id + ".scope",
		"drivers that differ":     "4:memory:/system.slice/containerd.service/kubepods-burstable-pod" + systemdUID + ".slice:cri-containerd:" + id,
		"version 1":               "12:rdma:/\n5:cpu,cpuacct:" + plain + id + "\n1:name=systemd:" + plain + id,
		"versions 1 and 2":        "5:freezer:" + plain + id + "\n0::/system.slice/containerd.service",
		"a node in a container":   "0::/docker/" + otherID + "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod" + systemdUID + ".slice/cri-containerd-" + id + ".scope",
		"a node in a pod":         "0::/kubepods/pod" + strings.Repeat("9", 32) + "/" + otherID + plain + id,
		"a container in the pod":  "0::" + plain + id + "/docker/" + otherID,
		"seen from another pod":   "0::/../../pod" + uid + "/" + id,
		"removed":                 "0::" + plain + id + " (deleted)",
	} {
		t.Run(name, func(t *testing.T) {
			check(t, trainer, node(t, in(cgroups), podLogs, containerLogs).Place(pid, Place{}).Workload)
		})
	}
}

func TestWhatIsKnownOfAPod(t *testing.T) {
	plain := in("0::/kubepods/pod" + uid + "/" + id)
	throughInit := files{"proc/1/root/var/log/pods/ml_trainer-0_" + uid + "/worker/0.log": ""}
	twoPods := files{"proc/100/mountinfo": podMounts["proc/100/mountinfo"] + "4 1 8:1 /pods/" + staticUID + "/etc-hosts /x rw - ext4 /dev/sda1 rw\n"}
	for name, c := range map[string]struct {
		node []files
		want trace.Workload
	}{
		"before the container's link":   {[]files{plain, podLogs, podMounts}, trainer},
		"from a container with hostPID": {[]files{plain, namespaced, throughInit, podMounts}, trainer},
		"from a container of that pod":  {[]files{in("0::/../" + id), namespaced, podLogs, podMounts}, trainer},
		"from its own container":        {[]files{in("0::/"), namespaced, podMounts}, trace.Workload{PodUID: uid, Container: "worker"}},
		"with mounts of two pods":       {[]files{in("0::/"), namespaced, twoPods}, trace.Workload{}},
		"without logs":                  {[]files{plain}, trace.Workload{PodUID: uid, ContainerID: id}},
		"the sandbox":                   {[]files{plain, podLogs}, trace.Workload{Namespace: "ml", Pod: "trainer-0", PodUID: uid, ContainerID: id}},
		"with another pod's mounts":     {[]files{in("0::/kubepods/pod" + staticUID + "/" + id), podLogs, podMounts}, trace.Workload{Namespace: "ml", Pod: "other", PodUID: staticUID, ContainerID: id}},
		"conmon":                        {[]files{in("0::/kubepods/pod" + uid + "/crio-conmon-" + id), podLogs, containerLogs}, trace.Workload{Namespace: "ml", Pod: "trainer-0", PodUID: uid}},
		"Docker alone":                  {[]files{in("0::/system.slice/docker-" + id + ".scope"), podLogs}, trace.Workload{ContainerID: id}},
		"a service":                     {[]files{in("0::/system.slice/kubelet.service"), podLogs, podMounts}, trace.Workload{}},
		"a name that only ends so":      {[]files{in("0::/tripod" + uid), podLogs}, trace.Workload{}},
		"a process that is gone":        {[]files{podLogs}, trace.Workload{}},
	} {
		t.Run(name, func(t *testing.T) { check(t, c.want, node(t, c.node...).Place(pid, Place{}).Workload) })
	}
}

func TestEachLayoutOfAJob(t *testing.T) {
	step := trace.Workload{Job: "812", Step: "0"}
	scope := "0::/system.slice/slurmstepd.scope/"
	variables := []string{"SLURM_JOB_ID=812", "SLURM_STEP_ID=0"}
	array := []string{"SLURM_ARRAY_JOB_ID=810", "SLURM_ARRAY_TASK_ID=3"}
	for name, c := range map[string]struct {
		node []files
		want trace.Workload
	}{
		"version 1":               {[]files{in("7:cpu:/\n6:memory:/slurm/uid_1000/job_812\n5:freezer:/slurm/uid_1000/job_812/step_0\n0::/system.slice/slurmd.service")}, step},
		"version 1, by node":      {[]files{in("5:cpuset:/slurm_n01/uid_0/job_812/step_0/task_3")}, step},
		"an old batch step":       {[]files{in("5:freezer:/slurm/uid_1000/job_812/step_4294967294")}, trace.Workload{Job: "812", Step: "batch"}},
		"version 2":               {[]files{in(scope + "job_812/step_0/user/task_3")}, step},
		"version 2, by node":      {[]files{in("0::/system.slice/n01_slurmstepd.scope/job_812/step_extern/user/task_special")}, trace.Workload{Job: "812", Step: "extern"}},
		"a heterogeneous step":    {[]files{in(scope + "job_812/step_0+1/user/task_0")}, trace.Workload{Job: "812", Step: "0+1"}},
		"seen from another job":   {[]files{in("0::/../../../../job_812/step_0/user/task_0")}, step},
		"a SLUID":                 {[]files{in(scope + sluid + "/step_0/user/task_0"), under(0, "slurmstepd: [812.0]")}, trace.Workload{Job: "812", Step: "0", SLUID: sluid}},
		"a SLUID and variables":   {[]files{in(scope + sluid + "/step_0/user/task_0"), environ(pid, variables...)}, trace.Workload{Job: "812", Step: "0", SLUID: sluid}},
		"a SLUID alone":           {[]files{in(scope + sluid + "/step_0/user/task_0")}, trace.Workload{Step: "0", SLUID: sluid}},
		"an array":                {[]files{in(scope + "job_812/step_0"), environ(pid, append(array, variables...)...)}, trace.Workload{Job: "812", Step: "0", ArrayTask: "810_3"}},
		"another job's variables": {[]files{in(scope + "job_812/step_0"), environ(pid, append(array, "SLURM_JOB_ID=5")...)}, step},
		"no cgroup":               {[]files{in("0::/system.slice/slurmd.service"), under(0, "slurmstepd: [812.0]")}, step},
		"a user's slurmstepd":     {[]files{in("0::/user.slice"), under(1000, "slurmstepd: [812.0]")}, trace.Workload{}},
		"in the job's container":  {[]files{in("0::/"), {"proc/7/cgroup": "0::/\n"}, environ(self, variables...), environ(pid, variables...)}, step},
		"variables alone":         {[]files{in("0::/user.slice"), environ(pid, variables...)}, trace.Workload{}},
		"not Slurm's job":         {[]files{in("0::/user.slice/job_812/step_0")}, trace.Workload{}},
		"slurmd in a pod": {
			[]files{in("0::/kubepods/pod" + uid + "/" + id + "/system.slice/slurmstepd.scope/job_812/step_0"), podLogs, containerLogs}, withJob(trainer, step),
		},
	} {
		t.Run(name, func(t *testing.T) { check(t, c.want, node(t, c.node...).Place(pid, Place{}).Workload) })
	}
}

func TestAProcessThatMovesAndEnds(t *testing.T) {
	n := node(t, in("0::/system.slice/containerd.service"), podLogs)
	place := n.Place(pid, Place{})
	check(t, trace.Workload{}, place.Workload)

	path := "/kubepods/pod" + uid + "/" + id
	write(t, n.root, in("5:freezer:"+path))
	if place = n.Place(pid, place); place.Pod != trainer.Pod || place.Container != "" {
		t.Errorf("before its mounts it is in %v", place.Workload)
	}
	write(t, n.root, podMounts)
	place = n.Place(pid, place)
	check(t, trainer, place.Workload)

	write(t, n.root, in("5:freezer:/"))
	check(t, trainer, n.Place(pid, place).Workload)
	check(t, trainer, n.OfCgroup(path))
}

func TestAnEndedProcessGetsTheIdOfItsJob(t *testing.T) {
	path := "/system.slice/slurmstepd.scope/" + sluid
	n := node(t, in("0::"+path+"/step_batch"), environ(pid, "SLURM_JOB_ID=812"))
	n.Place(pid, Place{})
	check(t, trace.Workload{Job: "812", Step: "4", SLUID: sluid}, n.OfCgroup(path+"/step_4/user/task_0"))
}

func TestMemoryIsBounded(t *testing.T) {
	known := map[string]int{}
	for i := range 3 * maxRemembered {
		if remember(known, fmt.Sprint(i), i); len(known) > maxRemembered || known[fmt.Sprint(i)] != i {
			t.Fatalf("after %d it has %d", i, len(known))
		}
	}
}
