package onhost

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

const (
	alertRules  = "../packaging/qtrace.rules.yml"
	systemdUnit = "../packaging/qtrace.service"
)

func fetchLocal(address, path string) (string, error) {
	response, err := http.Get("http://" + address + path)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// startServe confines serve to one process and its children, and to the
// capabilities that the systemd unit leaves it.
func startServe(t *testing.T, target *harness.Program) (serve *harness.Program, address string) {
	t.Helper()
	unit, err := os.ReadFile(systemdUnit)
	harness.Must(t, err)
	bound := string(regexp.MustCompile(`CapabilityBoundingSet=(.*)`).FindSubmatch(unit)[1])
	bound = "-all," + strings.NewReplacer("cap_", "+", " ", ",").Replace(strings.ToLower(bound))
	serve = harness.Start(t, "setpriv", "--no-new-privs", "--bounding-set", bound, harness.QtraceWithRaceDetector(t), "serve", "--listen", "0", "-p", target.ID())
	return serve, serve.Await(`serving http://(127\.0\.0\.1:\d+)/metrics`)
}

func TestPrometheusScrapesTwoServers(t *testing.T) {
	need.Root(t)
	// One has its queue before serve starts. The other's processes come and go.
	ring, shell := startRingwriter(t, "-n", "a\"}\n\\ secret"), harness.Start(t, "sh")
	serve, first := startServe(t, ring)
	_, second := startServe(t, shell)

	dir := t.TempDir()
	rules, err := filepath.Abs(alertRules)
	harness.Must(t, err)
	config := filepath.Join(dir, "prometheus.yml")
	harness.Must(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: qtrace, static_configs: [{targets: [%q, %q]}]}]
`, rules, first, second), 0o600))
	prometheus := harness.Start(t, need.Program(t, "prometheus"), "--config.file", config,
		"--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", "127.0.0.1:0").
		Await(`msg="Listening on".* address=(127\.0\.0\.1:\d+)`)
	becomes := func(query, want string) {
		t.Helper()
		harness.Eventually(t, func() error {
			body, err := fetchLocal(prometheus, "/api/v1/query?query="+url.QueryEscape(query))
			if err != nil {
				return err
			}
			var answer struct {
				Data struct {
					Result []struct{ Value [2]json.Number }
				}
			}
			_ = json.Unmarshal([]byte(body), &answer) // while it starts, it answers in plain text
			if result := answer.Data.Result; len(result) != 1 || result[0].Value[1].String() != want {
				return fmt.Errorf("%s: want %s, got %s", query, want, body)
			}
			return nil
		})
	}
	becomes(`count(qtrace_findings_total{rule="datapath-fault", severity="warning"} == 0)`, "2")
	becomes(`sum(qtrace_buffers{kind="sq"})`, "1")
	becomes(`absent(ALERTS{alertstate="firing"})`, "1")

	writePages(ring, 200)
	_, err = fmt.Fprintf(shell.Input, "%[1]s -p 30; %[1]s -p 70; %[1]s -w\n", harness.Workload(t, "ringwriter"))
	harness.Must(t, err)
	shell.Await(`faults 30\nfaults 70\nfaults 0\n`)
	becomes(`sum(qtrace_faults_total{kind="sq", phase="datapath", cause="first-touch"})`, "300")
	becomes(`sum(qtrace_stall_seconds_count{kind="sq", phase="datapath"})`, "300")
	becomes(`sum(qtrace_findings_total{rule="datapath-fault"})`, "300")
	becomes(`count(ALERTS{alertname="QtraceDatapathFaults", alertstate="firing"})`, "2")
	becomes(`sum(qtrace_processes)`, "1")
	becomes(`sum(qtrace_lost_events_total) + sum(qtrace_blind_spots_total)`, "0")

	metrics, err := fetchLocal(first, "/metrics")
	harness.Must(t, err)
	if strings.Contains(metrics, "secret") || strings.Contains(metrics, "0x") {
		t.Errorf("a label holds a name or an address:\n%s", metrics)
	}
	check := exec.Command(need.Program(t, "promtool"), "check", "metrics")
	check.Stdin = strings.NewReader(metrics)
	if output, err := check.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, output)
	}

	_, stderr := harness.Run(t, 1, harness.Qtrace(t), "serve", "--listen", first, "-p", ring.ID())
	harness.Must(t, harness.Match(stderr, "address already in use; choose another"))
	harness.Must(t, serve.Process.Signal(syscall.SIGTERM))
	harness.Must(t, serve.Wait())
}

func TestAlertRules(t *testing.T) {
	promtool := need.Program(t, "promtool")
	harness.Run(t, 0, promtool, "check", "rules", "--lint-fatal", alertRules)
	harness.Run(t, 0, promtool, "test", "rules", "testdata/alerts.yml")
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	unit, err := os.ReadFile(systemdUnit)
	harness.Must(t, err)
	path := filepath.Join(t.TempDir(), "qtrace.service")
	harness.Must(t, os.WriteFile(path, []byte(strings.Replace(string(unit), "/usr/bin/qtrace", harness.Qtrace(t), 1)), 0o644))
	// A misspelt setting is only a warning.
	if stdout, stderr := harness.Run(t, 0, need.Program(t, "systemd-analyze"), "verify", "--man=false", path); strings.Contains(stdout+stderr, "qtrace.service") {
		t.Error(stdout + stderr)
	}
}
