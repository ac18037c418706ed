package inguest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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
    command: [sh, -c, "while read name </control/start; do lap -w hns_0 <>/control/go >/control/$name; done"]
    securityContext: {privileged: true, runAsUser: 1000}
    volumeMounts: [{name: control, mountPath: /control}]
`

// podOfDaemonSet returns its template as a pod. The edits are pairs of a pattern and what replaces it.
func podOfDaemonSet(t *testing.T, name string, edits ...string) string {
	t.Helper()
	text, err := os.ReadFile("../packaging/qtrace.daemonset.yaml")
	harness.Must(t, err)
	_, template, found := strings.Cut(string(text), "\n  template:\n    metadata:\n")
	if !found {
		t.Fatal("the DaemonSet has no template")
	}
	template = regexp.MustCompile(`(?m)^    `).ReplaceAllString(template, "")
	for edit := range slices.Chunk(edits, 2) {
		harness.Must(t, harness.Match(template, edit[0]))
		template = regexp.MustCompile("(?m)"+edit[0]).ReplaceAllString(template, edit[1])
	}
	return "apiVersion: v1\nkind: Pod\nmetadata:\n  name: " + name + "\n  namespace: monitoring\n" + template
}

// node is a guest with a kubelet. A static pod has the node's name, lab, after its own.
type node struct{ *harness.Guest }

func (n node) shows(script string, patterns ...string) (text string) {
	n.T.Helper()
	harness.Eventually(n.T, func() error {
		text = n.Try("sleep 0.5; " + script).Stdout // polling without pause would starve the emulator
		return harness.Match(text, patterns...)
	})
	return text
}

func (n node) startPod(name, manifest string) {
	n.T.Helper()
	harness.Must(n.T, os.WriteFile(filepath.Join(n.Dir, name+".yaml"), []byte(manifest), 0o644))
	n.Run("cp " + name + ".yaml /run; mv /run/" + name + ".yaml /run/pods")
}

func logOf(pod, container string) string {
	return "cut -d' ' -f4- /var/log/pods/monitoring_" + pod + "-lab_*/" + container + "/*.log"
}

// serve starts the DaemonSet's pod until the test ends, and returns the id of its process.
func (n node) serve(name string, edits ...string) string {
	n.T.Helper()
	n.startPod(name, podOfDaemonSet(n.T, name, edits...))
	n.Undo("rm /run/pods/" + name + ".yaml; while pidof /bin/qtrace; do sleep 1; done")
	if log := n.shows(logOf(name, "qtrace"), `\S`); !strings.HasPrefix(log, "tracing, and serving") {
		n.T.Fatal(log)
	}
	return strings.TrimSpace(n.Run("pidof /bin/qtrace").Stdout)
}

func scrapeOf(tracer string) string {
	return "nsenter --net -t " + tracer + ` bash -c 'exec 3<>/dev/tcp/127.0.0.1/9747; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; cat <&3'`
}

// startLap has the trainer create its queues and wait.
func (n node) startLap(name string) {
	n.T.Helper()
	n.Run("echo " + name + " >/run/control/start")
	n.shows("cat /run/control/"+name, "ready")
}

// finishLap has the trainer post, and requires the tracer's metrics to have its faults under its names.
func (n node) finishLap(name, tracer, hooks string) {
	t := n.T
	t.Helper()
	const labels = `container="worker",device="hns_0",kind="%s",namespace="ml",%spod="trainer-lab"`
	n.shows(scrapeOf(tracer), `^qtrace_buffers\{`+fmt.Sprintf(labels, "sq", "")+`\} 1$`, `^qtrace_buffers\{`+fmt.Sprintf(labels, "srq", "")+`\} 1$`)
	n.Run("echo >/run/control/go")
	output := n.shows("cat /run/control/"+name, "poll_cq")
	metrics := n.shows(scrapeOf(tracer), `^qtrace_processes 0$`)
	var counted int
	for _, m := range regexp.MustCompile(`(?m)^qtrace_faults_total\{.*container="worker",.*namespace="ml",.*pod="trainer-lab",verb="(?:post|poll)_.*"\} (\d+)$`).FindAllStringSubmatch(metrics, -1) {
		counted += int(harness.ParseNumber(t, m[1]))
		t.Log(m[0])
	}
	harness.Equal(t, "faults in verbs", printedFaults(t, output), counted)
	harness.Must(t, harness.Match(metrics,
		fmt.Sprintf(`^qtrace_faults_total\{cause="write-protect",`+labels+`,verb="post_send"\} %d$`, "sq", `phase="datapath",`, harness.HNSRingBytes["sq"]/4096),
		`^qtrace_info\{hooks="`+hooks+`"`, `^qtrace_lost_events_total\{type="fault"\} 0$`))
}

// A trial is the DaemonSet's container with a change, and what it then prints before it ends.
type trial struct {
	name, prints string
	edits        []string
}

// try runs the trials in one pod, since each pod is dear. It has the first one's spec.
func (n node) try(pod string, trials ...trial) {
	n.T.Helper()
	var manifest string
	for _, trial := range trials {
		edits := append([]string{`^spec:$`, "spec:\n  restartPolicy: Never", `- name: qtrace$`, "- name: " + trial.name}, trial.edits...)
		text := strings.ReplaceAll(podOfDaemonSet(n.T, pod, edits...), ":9747", ":0") // they share the pod's loopback
		if manifest != "" {
			_, text, _ = strings.Cut(text, "\n  containers:\n")
		}
		manifest += text
	}
	n.startPod(pod, manifest)
	for _, trial := range trials {
		n.shows(logOf(pod, trial.name), `\S`)
	}
	n.shows("pidof /bin/qtrace || echo ended", "ended")
	for _, trial := range trials {
		log := n.Run(logOf(pod, trial.name)).Stdout
		if n.T.Logf("%s:\n%s", trial.name, log); harness.Match(log, trial.prints) != nil {
			n.T.Errorf("%s did not print %q", trial.name, trial.prints)
		}
	}
}

func without(capabilities string) []string { return []string{`^ +- (` + capabilities + `)\n`, ""} }

// listing makes the pod look for processes as serve does, and then end.
func listing(edits ...string) []string {
	return append(edits, `(?s)args:.*--listen=127\S*`, "args: [ls]")
}

func TestWideKubernetes(t *testing.T) {
	g := harness.NewGuest(t, clusterGuest("kubernetes"))
	programs, err := guest.Kubernetes()
	harness.Must(t, err)
	harness.Run(t, 0, "bash", "-c", buildImages, "bash", g.Dir, harness.Qtrace(t), harness.Workload(t, "lap"))
	g.Undo("echo 1 >/sys/fs/cgroup/kubepods/cgroup.kill || true")
	startCluster(g, "PATH=$PATH:"+guest.Quote(programs), "kubelet.sh", "qtrace.tar lab.tar").Await("starting the kubelet")
	g.Run("mkdir -m 777 /run/control; mkfifo -m 666 /run/control/{start,go}")
	node{g}.startPod("trainer", trainerPod)
	const (
		listed = `^lap \d+ in pod ml/trainer-lab, container worker: `
		blind  = `(?s)the memory of process \d+ cannot be read.* in pod with UID `
		denied = `^qtrace: .*permission denied`
	)

	g.Sub("each privilege is needed", func(t *testing.T, g *harness.Guest) {
		n := node{g}
		n.startLap("early")
		n.try("trials",
			trial{"unchanged", listed, listing()},
			trial{"apparmor", blind, listing(`type: Unconfined`, "type: RuntimeDefault")},
			trial{"no-ptrace", blind, listing(without("SYS_PTRACE")...)},
			trial{"no-root", denied, []string{`runAsUser: 0`, "runAsUser: 65534"}},
			trial{"no-admin", `perf_event_paranoid is above 2`, without("SYS_ADMIN")},
		)
		n.try("apart", trial{"no-host-pid", `no process`, listing(`hostPID: true`, "")})

		// Where the kernel allows it, BPF and PERFMON stand in for SYS_ADMIN.
		g.Set("/proc/sys/kernel/perf_event_paranoid", "2")
		n.try("halves", trial{"no-bpf", denied, without("SYS_ADMIN|BPF")}, trial{"no-perfmon", denied, without("SYS_ADMIN|PERFMON")})
		tracer := n.serve("modest", without("SYS_ADMIN")...)
		n.finishLap("early", tracer, `\w+`)
		t.Log(n.shows(scrapeOf(tracer)+" | grep -E '^qtrace_(info|blind)'; "+logOf("modest", "qtrace"), "blind_spots_total"))
	})

	g.Sub("the pod as it is shipped", func(t *testing.T, g *harness.Guest) {
		n := node{g}
		tracer := n.serve("qtrace")
		// The kubelet ignores a field that it does not know, so these show that the limits hold.
		harness.Must(t, harness.Match(g.Run(fmt.Sprintf("cd /proc/%s; cat status mounts", tracer)).Stdout,
			`^CapEff:\s+000000c000280004$`, `^NoNewPrivs:\s+1$`, `^Seccomp:\s+2$`, `^overlay / overlay ro,`))
		n.startLap("late")
		harness.Must(t, harness.Match(g.Run("qtrace ls --pod ml/trainer-lab").Stdout, listed))
		n.finishLap("late", tracer, "fentry")
	})
}
