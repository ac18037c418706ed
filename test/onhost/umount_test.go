package onhost

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
	"qtrace/test/harness"
)

// buildForMount makes a folder with a program that faults on a queue in a function of its
// own and in one of its library. It then lives for some microseconds, or until it has read a line.
func buildForMount(m harness.Machine, name string, paddingBytes int) {
	include, err := filepath.Abs("../include")
	harness.Must(m.T, err)
	m.Run("mkdir " + name)
	buildLibrary(m, name+"/library.so", name+"_library")
	m.Run(fmt.Sprintf(`gcc -O1 -I%s -o %s/program -xc - -L%[2]s -l:library.so '-Wl,-rpath,$ORIGIN' <<<'
		#include <qtrace.h>
		#include <stdlib.h>
		#include <sys/mman.h>
		#include <unistd.h>
		asm(".text; .skip %[3]d");
		void entry_point(char *entry);
		__attribute__((noipa)) static void %[2]s_program(volatile char *entry) { *entry = 1; }
		int main(int argc, char **argv) {
			char *ring = mmap(0, 1 << 17, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
			qtrace_announce(ring, 1 << 17, QTRACE_SQ, QTRACE_OBJECT_QP, 1, 0, 0);
			%[2]s_program(ring);
			entry_point(ring + (1 << 16));
			return atoi(argv[1]) < 0 ? read(0, ring, 1) != 1 : usleep(atoi(argv[1]));
		}'`, include, name, paddingBytes))
}

func TestJobCanUnmountAtOnce(t *testing.T) { checkUnmounts(t, 80) }

func TestWideJobCanUnmountAtOnce(t *testing.T) { checkUnmounts(t, 2000) }

func checkUnmounts(t *testing.T, rounds int) {
	need.Program(t, "unshare")
	harness.Workload(t, "remount")
	threeCapabilities := harness.AsNobody("bpf", "perfmon", "sys_ptrace")
	const flags = "--events --format json -o report.json"
	job := func(rounds int) string { return fmt.Sprintf("remount %d first second large", rounds) }
	// The job gets its first line once the tracer is attached.
	attach := func(job string) string {
		return fmt.Sprintf("%s <&0 & %s qtrace attach %s -p $! || kill $!; wait", job, threeCapabilities, flags)
	}
	for _, c := range []struct{ name, script, ready string }{
		{"root", "qtrace run " + flags + " -- " + job(rounds), "ready"},
		{"root and another namespace", "qtrace run " + flags + " -- unshare --mount " + job(rounds), "ready"},
		{"three capabilities", attach(job(rounds)), "tracing"},
		{"three capabilities and a user namespace", threeCapabilities + "qtrace run " + flags + " -- unshare -r --mount " + job(rounds), "ready"},
		// Here a file is read through the job's own mount, and only a program that outlives the reading is safe.
		{"three capabilities and a namespace of root's", attach("unshare --mount " + job(0)), "tracing"},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := harness.Host(t)
			m.Run("mkdir mnt; chmod a+rwx .")
			buildForMount(m, "first", 0)
			buildForMount(m, "second", 0)
			buildForMount(m, "large", 20<<20)
			// The mounts are shared, as under systemd, but with nothing outside this namespace.
			started := m.Start("exec unshare --mount bash -ec " + guest.Quote("mount --make-rshared /; "+c.script))
			started.Await(c.ready)
			for _, name := range []string{"first", "second", "large"} {
				started.Input("\n")
				started.Await(name + "_program")
				started.Await(name + "_library")
			}
			started.Input("\n")
			result := started.Wait()
			if busy := regexp.MustCompile(`busy \d+ times`).FindString(result.Stdout); result.Status != 0 || busy != "busy 0 times" {
				t.Errorf("status %d, and the mount was %q", result.Status, busy)
			}
			t.Logf("%d programs had their call site named", strings.Count(result.Stdout+result.Stderr, "first_program"))
		})
	}
}
