package compat

import (
	"bufio"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"qtrace/internal/need"
)

var (
	metricType   = regexp.MustCompile(`(?m)^# TYPE (qtrace_.*)`)
	metricSeries = regexp.MustCompile(`(?m)^(qtrace_\w+)(.*)`)
	labelValue   = regexp.MustCompile(`="[^"]*"| \S+$`)
)

func scrape(t *testing.T, url string) string {
	response, err := http.Get(url)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return string(body)
}

// metricsIn returns each metric's type, and its name with those of its labels.
func metricsIn(body string) (facts []string) {
	for _, match := range metricType.FindAllStringSubmatch(body, -1) {
		facts = append(facts, match[1])
	}
	for _, match := range metricSeries.FindAllStringSubmatch(body, -1) {
		facts = append(facts, match[1]+labelValue.ReplaceAllString(match[2], ""))
	}
	slices.Sort(facts)
	return slices.Compact(facts)
}

// qtrace_pinned_bytes needs a device, so TestTheUnitUnderSystemd checks that one in a guest.
func TestMetricsAndTheirLabels(t *testing.T) {
	need.Root(t)
	announcer := startAnnouncer(t)
	serve := exec.CommandContext(t.Context(), qtracePath(t), "serve", "--listen", "127.0.0.1:0", "-p", strconv.Itoa(announcer.Process.Pid))
	log, err := serve.StderrPipe()
	must(t, err)
	must(t, serve.Start())
	t.Cleanup(func() { _ = serve.Wait() }) // the end of the test has killed it
	var url string
	for lines := bufio.NewScanner(log); url == "" && lines.Scan(); {
		_, url, _ = strings.Cut(lines.Text(), "serving ")
	}
	must(t, announcer.input.Close())

	// A fault on the ring is the last thing that the program does.
	for limit := time.Now().Add(time.Minute); !strings.Contains(scrape(t, url), `phase="datapath"`); {
		if time.Now().After(limit) {
			t.Fatalf("the fault does not show:\n%s", scrape(t, url))
		}
	}
	checkList(t, "metrics.txt", metricsIn(scrape(t, url)))
}
