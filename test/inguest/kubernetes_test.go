package inguest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// buildImages makes qtrace's image as make dist does, and one with lap and its own copy of rdma-core.
const buildImages = `set -eu -o pipefail
image=$PWD/../scripts/image
cd "$1"
mkdir -p qtrace/bin lab/bin
cp "$2" qtrace/bin/qtrace
cp "$3" /bin/sh /bin/sleep lab/bin
printf '#!/bin/sh\nexec sleep infinity\n' >lab/bin/lab
chmod 755 lab/bin/lab
provider=$(echo /usr/lib/x86_64-linux-gnu/libibverbs/libhns-*.so)
cp -L --parents $provider /etc/libibverbs.d/hns.driver $(ldd "$3" $provider | grep -oP '/\S+(?= \()' | sort -u) lab
$image qtrace:VERSION amd64=qtrace >qtrace.tar
$image lab:1 amd64=lab >lab.tar`

// The pod is privileged only to get the devices, for which clusters have a plugin. Its user is not the tracer's.
const trainerPod = `apiVersion: v1
kind: Pod
metadata: {name: trainer, namespace: ml}
spec:
  volumes: [{name: control, hostPath: {path: /run/control}}]
  containers:
  - name: worker
    image: localhost/lab:1
    imagePullPolicy: Never
    command: [sh, -c, "lap -w hns_0 <>/control/go >/control/lap.txt; exec lab"]
    securityContext: {privileged: true, runAsUser: 1000}
    volumeMounts: [{name: control, mountPath: /control}]
`

// podOfDaemonSet returns its template, unchanged, as a pod with a name.
func podOfDaemonSet(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../packaging/qtrace.daemonset.yaml")
	harness.Must(t, err)
	_, template, found := strings.Cut(string(text), "\n  template:\n    metadata:\n")
	if !found {
		t.Fatal("the DaemonSet has no template")
	}
	return "apiVersion: v1\nkind: Pod\nmetadata:\n  name: qtrace\n  namespace: monitoring\n" + regexp.MustCompile(`(?m)^    `).ReplaceAllString(template, "")
}

func TestWideKubernetes(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{KernelArgs: "hostname=kubernetes"})
	programs, err := guest.Kubernetes()
	harness.Must(t, err)
	harness.Run(t, 0, "bash", "-c", buildImages, "bash", g.Dir, harness.Qtrace(t), harness.Workload(t, "lap"))
	for name, text := range map[string]string{"qtrace.yaml": podOfDaemonSet(t), "trainer.yaml": trainerPod} {
		harness.Must(t, os.WriteFile(filepath.Join(g.Dir, name), []byte(text), 0o644))
	}
	g.Undo("echo 1 >/sys/fs/cgroup/kubepods/cgroup.kill || true")
	startCluster(g, "PATH=$PATH:"+guest.Quote(programs), "kubelet.sh", "qtrace.tar lab.tar").Await("starting the kubelet")
	shows := func(script string, patterns ...string) (text string) {
		t.Helper()
		harness.Eventually(t, func() error {
			text = g.Try("sleep 1; " + script).Stdout // polling without pause would starve the emulator
			return harness.Match(text, patterns...)
		})
		return text
	}
	const log = "cut -d' ' -f4- /var/log/pods/monitoring_qtrace-lab_*/qtrace/*.log"

	g.Run("cp qtrace.yaml /run/pods")
	shows(log, "^tracing, and serving")
	tracer := strings.TrimSpace(g.Run("pidof /bin/qtrace").Stdout)
	// The kubelet ignores a field that it does not know, so these show that the limits hold.
	harness.Must(t, harness.Match(g.Run(fmt.Sprintf("cd /proc/%s; cat status mounts; ls root/dev", tracer)).Stdout,
		`^CapEff:\s+000000c000280004$`, `^NoNewPrivs:\s+1$`, `^Seccomp:\s+2$`, `^overlay / overlay ro,`))
	scrape := "nsenter --net -t " + tracer + ` bash -c 'exec 3<>/dev/tcp/127.0.0.1/9747; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; cat <&3'`

	// A static pod has the node's name after its own.
	const labels = `container="worker",device="hns_0",kind="%s",namespace="ml",%spod="trainer-lab"`
	g.Run("mkdir -m 777 /run/control; mkfifo -m 666 /run/control/go; cp trainer.yaml /run/pods")
	shows("cat /run/control/lap.txt", "ready")
	shows(scrape, `^qtrace_buffers\{`+fmt.Sprintf(labels, "sq", "")+`\} 1$`, `^qtrace_buffers\{`+fmt.Sprintf(labels, "srq", "")+`\} 1$`)

	for _, command := range []string{"qtrace", "nsenter --all -t " + tracer + " /bin/qtrace"} {
		listed := g.Run(command + " ls --pod ml/trainer-lab").Stdout
		harness.Must(t, harness.Match(listed, `^lap \d+ in pod ml/trainer-lab, container worker: `))
		t.Log(listed)
	}

	g.Run("echo >/run/control/go")
	output := shows("cat /run/control/lap.txt", "poll_cq")
	metrics := shows(scrape, `^qtrace_processes 0$`)
	var counted int
	for _, m := range regexp.MustCompile(`(?m)^qtrace_faults_total\{.*container="worker",.*namespace="ml",.*pod="trainer-lab",verb="(?:post|poll)_.*"\} (\d+)$`).FindAllStringSubmatch(metrics, -1) {
		counted += int(harness.ParseNumber(t, m[1]))
		t.Log(m[0])
	}
	harness.Equal(t, "faults in verbs", printedFaults(t, output), counted)
	harness.Must(t, harness.Match(metrics,
		fmt.Sprintf(`^qtrace_faults_total\{cause="write-protect",`+labels+`,verb="post_send"\} %d$`, "sq", `phase="datapath",`, harness.HNSRingBytes["sq"]/4096),
		`^qtrace_info\{hooks="fentry"`, `^qtrace_lost_events_total\{type="fault"\} 0$`))
	t.Log(g.Run(log).Stdout)
}
