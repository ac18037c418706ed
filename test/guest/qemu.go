package guest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"qtrace/test/guest/internal/wire"
)

// Log level 5 sends warnings to the console, where Oops reads them. The lockup
// detectors are off because a busy host starves the emulator.
const kernelArgs = "loglevel=5 panic=-1 mitigations=off no_timer_check cryptomgr.notests nowatchdog " +
	"rcupdate.rcu_cpu_stall_suppress=1 tsc=reliable init_on_alloc=0 transparent_hugepage=never"

func (g *Guest) qemu(config Config, initrd string) (*exec.Cmd, error) {
	// With an emulator thread per CPU the guest panics (Oops: int3) when tracing patches kernel text.
	// It runs "rep movsb" a byte at a time, so the CPU must not claim that to be fast.
	emulator, console, args := "qemu-system-x86_64", "ttyS0", []string{"-accel", "tcg,thread=single", "-cpu", "max,la57=off,erms=off,fsrm=off"}
	switch {
	case g.Kernel.Arch != AMD64:
		emulator, console, args = "qemu-system-aarch64", "ttyAMA0", []string{"-accel", "tcg,thread=single", "-machine", "virt", "-cpu", "neoverse-n1"}
	case config.CountedTime:
		args = append(args, "-icount", "shift=0")
	case hasKVM():
		args = []string{"-accel", "kvm", "-cpu", "host"}
	}
	args = append(args, numaArgs(config)...)
	program, err := lookPath(emulator)
	if err != nil {
		return nil, err
	}
	share := func(tag, path, options string) string {
		return "local,security_model=none,multidevs=remap,mount_tag=" + tag + ",path=" + strings.ReplaceAll(path, ",", ",,") + options
	}
	return exec.Command(program, append(args,
		"-smp", strconv.Itoa(config.CPUs), "-m", strconv.Itoa(config.MemoryMiB),
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "file:"+g.consolePath(),
		"-kernel", g.Kernel.image(), "-initrd", initrd, "-append", "console="+console+" "+kernelArgs+" "+config.KernelArgs,
		"-chardev", "socket,id=agent,fd=3", "-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=agent,nr=1",
		"-virtfs", share(wire.RootTag, g.Root, ",readonly=on"),
		"-virtfs", share(wire.ModulesTag, filepath.Join(g.Kernel.dir, "lib/modules"), ",readonly=on"),
		"-virtfs", share(wire.SharedTag, g.Dir, ""),
	)...), nil
}

// hasKVM asks the CPU as well, because some virtual hosts have a /dev/kvm that
// cannot run a stock kernel.
func hasKVM() bool {
	cpus, err := os.ReadFile("/proc/cpuinfo")
	if err != nil || !regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpus) {
		return false
	}
	kvm, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	return err == nil && kvm.Close() == nil
}
