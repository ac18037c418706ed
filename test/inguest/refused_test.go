package inguest

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// refusal is a run of workloads/refused.c, and its right result.
type refusal struct {
	arguments string
	cgroup    string // that it runs in
	errno     syscall.Errno
	reason    string // "" for no finding
	text      string // a pattern for the message and the fix
}

const spoiledPage = `in register_payload on .* page 1,501 of 2,048, `

var refusals = []refusal{
	{arguments: "sound"},
	{"read-only", "", syscall.EFAULT, "read-only", spoiledPage + `.* 4 KiB of \[anon\] that is read-only`},
	{"no-access", "", syscall.EFAULT, "no-access", spoiledPage},
	{"hole", "", syscall.EFAULT, "hole", spoiledPage},
	{"past-end /dev/shm", "", syscall.EFAULT, "past-end", spoiledPage + `.* past the end of /dev/shm/`},
	{"full /tmp/small", "", syscall.EFAULT, "no-space", spoiledPage + `.* into /tmp/small/`},
	{"huge", "", syscall.EFAULT, "no-space", `no huge page is free`},
	{"gpu /dev/nvidia0", "", syscall.EFAULT, "device-memory", `mapped from /dev/nvidia0.*ibv_reg_dmabuf_mr.*peer memory`},
	{"gpu-pointer /dev/nvidia0", "", syscall.EFAULT, "device-memory", `uses /dev/nvidia0.*ibv_reg_dmabuf_mr.*peer memory`},
	{"gpu /dev/standin_gpu", "", syscall.EFAULT, "device-memory", `a device's memory, mapped from /dev/standin_gpu`},
	{"entries", "", syscall.EINVAL, "device-limit", `^ibv_create_cq on rxe0 in make_queue .* 32,768, and the device's max_cqe is 32,767`},
	{"sges", "", syscall.EINVAL, "device-limit", `^ibv_create_qp .* 33, and the device's max_recv_sge is 32`},
	{"objects", "limited/inner", syscall.EAGAIN, "cgroup-limit", `cgroup limited allows 16 objects`},
	{"killed", "limited/inner", 0, "cgroup-limit", `128 MiB .* in register_payload .* was killed: the OOM killer .* cgroup limited is 16 MiB`},
}

// refusalsOn adds what depends on the kernel. Unless wide is set, it keeps one run for each thing that the hook reads.
func refusalsOn(g *harness.Guest, wide bool) []refusal {
	few := []string{"hole", "full /tmp/small", "gpu /dev/nvidia0", "sges", "objects", "killed"}
	all := slices.DeleteFunc(slices.Clone(refusals), func(c refusal) bool { return !wide && !slices.Contains(few, c.arguments) })
	if !wide || g.Kernel.Series == guest.Linux510 || g.Kernel.Series == guest.Linux61 {
		return all
	}
	g.Undo("umount /tmp/disk && rmdir /tmp/disk && rmmod brd")
	g.Run("modprobe brd rd_nr=1 rd_size=32768 && mkfs.ext4 -q -O ^has_journal /dev/ram0 && mkdir /tmp/disk && mount -t ext4 /dev/ram0 /tmp/disk")
	for _, name := range []string{"disk", "disk-present"} {
		all = append(all, refusal{name + " /tmp/disk", "", syscall.EFAULT, "file-backed", `page 1 of .* /tmp/disk/.* on ext4`})
	}
	if g.Kernel.Series == guest.LinuxNewest {
		all = append(all, refusal{"guard", "", syscall.EFAULT, "no-access", spoiledPage + `.* guard page`})
	}
	return all
}

// Only the newest kernel has on-demand paging in soft-RoCE.
func TestRefusalsAndDeviceFaults(t *testing.T) {
	checkRefusalsAndDeviceFaults(t, harness.NewGuest(t, guest.Config{Series: guest.LinuxNewest}), false)
}

func TestWideRefusalsAndDeviceFaults(t *testing.T) {
	harness.OnEveryKernel(t, func(t *testing.T, g *harness.Guest) { checkRefusalsAndDeviceFaults(t, g, true) })
}

// checkRefusalsAndDeviceFaults puts both under one trace, since its start takes longest.
func checkRefusalsAndDeviceFaults(t *testing.T, g *harness.Guest, wide bool) {
	t.Helper()
	g.Workloads("refused")
	g.Undo("rmdir /sys/fs/cgroup/limited{/inner,}; umount /tmp/small; rmdir /tmp/small; rm /dev/nvidia0")
	g.Run(`cp -a /dev/standin_gpu /dev/nvidia0 && mkdir /tmp/small && mount -t tmpfs -o nr_blocks=1500 small /tmp/small &&
		cd /sys/fs/cgroup && echo +memory +rdma >cgroup.subtree_control && mkdir -p limited/inner &&
		echo +memory +rdma >limited/cgroup.subtree_control && echo 16M >limited/memory.max && echo rxe0 hca_object=16 >limited/rdma.max`)
	cases := refusalsOn(g, wide)
	var routes []staleRoute
	for _, c := range cases {
		routes = append(routes, staleRoute{command: "refused " + c.arguments})
	}
	onDemand, checkOnDemand := onDemandRuns(g, wide)
	commands := apart(g, append(routes, onDemand...))
	for i, c := range cases {
		if c.cgroup != "" {
			commands[i] = fmt.Sprintf("(echo 0 >/sys/fs/cgroup/%s/cgroup.procs && exec %s) || test $? = 137", c.cgroup, commands[i])
		}
	}
	for i := len(cases); i < len(commands); i++ {
		commands[i] = harness.RDMACore(t, "64.0") + commands[i] // Debian's cannot prefetch on rxe
	}
	r, result := g.Trace("--hooks kprobe", harness.Sequence(commands...))
	r.RequireComplete(t)
	accounts := linesOf(result.Stdout, "refused ")
	if len(accounts) != len(cases) || result.Status != 0 {
		t.Fatal(result)
	}
	for i, c := range cases {
		c.check(t, r, accounts[i])
	}
	checkOnDemand(r, result.Stdout)
}

func (c refusal) check(t *testing.T, r *harness.Report, account string) {
	t.Helper()
	var pid, errno int
	var spoiled string
	_, err := fmt.Sscanf(account, "refused %d %d %s", &pid, &errno, &spoiled)
	harness.Must(t, err)
	harness.Equal(t, c.arguments+": errno", c.errno, syscall.Errno(errno))
	var got struct {
		Findings []struct {
			Rule, Severity, Reason, Message, Fix string
			PID                                  int
		}
	}
	r.Decode(&got)
	var reasons []string
	for _, f := range got.Findings {
		if f.Rule != "create-failed" || f.PID != pid {
			continue
		}
		t.Log(f.Message)
		reasons = append(reasons, f.Reason)
		if err := harness.Match(f.Message+"; "+f.Fix, c.text); err != nil || f.Severity != "warning" {
			t.Errorf("%s: a %s: %v", c.arguments, f.Severity, err)
		}
		if spoiled != "0" && !strings.Contains(f.Message, ", at "+spoiled+",") {
			t.Errorf("%s spoiled the page at %s: %s", c.arguments, spoiled, f.Message)
		}
	}
	harness.Equal(t, c.arguments+": reason", c.reason, strings.Join(reasons, ", "))
}
