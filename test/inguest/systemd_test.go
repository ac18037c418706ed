package inguest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
	"qtrace/test/harness"
)

// bootSystemd starts systemd as process 1 of new namespaces, as in a container.
// It sees only the units in the folder units, so none of the host's services start.
const bootSystemd = `
echo $$ >/sys/fs/cgroup/systemd-test/cgroup.procs
exec unshare --pid --kill-child --mount-proc --cgroup sh -ec '
	umount /sys/fs/cgroup
	mount -t cgroup2 cgroup /sys/fs/cgroup
	mount --make-rshared /
	echo booting
	exec env container=test SYSTEMD_UNIT_PATH=$PWD/units /lib/systemd/systemd --unit=basic.target --log-target=null --show-status=no'`

// The provider's symbols tell the verb. A process that ends before qtrace gets
// to its records has no /proc folder left, so its files are found with openat2.
func TestWideTheUnitUnderSystemd(t *testing.T) {
	need.Program(t, "systemctl")
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("lap")
	unit, err := os.ReadFile("../packaging/qtrace.service")
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(filepath.Join(g.Dir, "qtrace.service"), unit, 0o644))
	g.Undo(`rm -rf /usr/bin/qtrace /etc/default/qtrace /run/systemd
		until find /sys/fs/cgroup/systemd-test -depth -type d -delete; do sleep 0.1; done`)
	g.Run(`set -e
		mkdir /sys/fs/cgroup/systemd-test units units/qtrace.service.d
		mv qtrace.service units
		for target in basic sysinit; do printf '[Unit]\nDefaultDependencies=no\n' >units/$target.target; done
		printf '[Service]\nStandardOutput=file:/run/qtrace.log\n' >units/qtrace.service.d/log.conf
		ln -sf "$(command -v qtrace)" /usr/bin/qtrace`)
	systemd := g.Start(bootSystemd)
	systemd.Await("booting")
	inside := fmt.Sprintf("nsenter --all --wd=. --target %s ", strings.TrimSpace(g.Run(fmt.Sprint("pgrep -P ", systemd.PID())).Stdout))

	// The application runs as another user than the service.
	shell := g.Start(inside + harness.AsNobody() + ` sh -c 'echo "pid $$ ready"; read -r line; lap hns_0; echo ended; exec lap -w hns_0'`)
	pid := strings.Fields(shell.Await("ready").Stdout)[1]
	g.Run(fmt.Sprintf(`echo 'QTRACE_ARGS="--listen 9748 -p %s"' >/etc/default/qtrace`, pid))
	shows := func(script string, patterns ...string) {
		t.Helper()
		harness.Eventually(t, func() error {
			result := g.Try(script)
			return harness.Match(result.Stdout+result.Stderr, patterns...)
		})
	}
	shows(inside+"systemctl start qtrace && echo started", "^started$")
	shows("cat /run/qtrace.log", "^tracing|^qtrace: ")

	g.Run(inside + "systemctl kill --signal=STOP qtrace")
	shows(inside+"ps -o stat= -C qtrace", `\AT`)
	shell.Input("\n")
	shell.Await("ended")
	g.Run(inside + "systemctl kill --signal=CONT qtrace")

	const scrape = `exec 3<>/dev/tcp/127.0.0.1/9748; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3`
	shows(scrape, `^qtrace_pinned_bytes\{device="hns_0"\} [1-9]`) // of the second lap, so the first is counted
	harness.Must(t, harness.Match(g.Run(scrape).Stdout,
		fmt.Sprintf(`^qtrace_faults_total\{.*device="hns_0",kind="sq",phase="datapath",verb="post_send"\} %d$`, harness.HNSRingBytes["sq"]/4096),
		`^qtrace_info\{hooks="fentry"`, `^qtrace_blind_spots_total 0$`, `^qtrace_lost_events_total\{type="fault"\} 0$`))

	harness.Equal(t, "result", "success\n", g.Run(inside+"systemctl stop qtrace && "+inside+"systemctl show --value -p Result qtrace").Stdout)
	harness.Must(t, harness.Match(g.Run("cat /run/qtrace.log; rm /run/qtrace.log").Stdout, `\Atracing, and serving .*\n\z`))
}
