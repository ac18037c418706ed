package metrics

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qtrace/analysis"
	"qtrace/internal/tracetest"
	"qtrace/trace"
)

var datapathFaults = regexp.MustCompile(`(?m)^qtrace_faults_total\{.*phase="datapath".*\} (\d+)$`)

func fetchFaults(server *httptest.Server) (int, error) {
	response, err := server.Client().Get(server.URL + "/metrics")
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("%s, %w: %s", response.Status, err, text)
	}
	if match := datapathFaults.FindSubmatch(text); match != nil {
		return strconv.Atoi(string(match[1]))
	}
	return 0, nil
}

func TestScrapesWhileEventsCome(t *testing.T) {
	const processes, faults = 30, 200
	e := started(analysis.Options{})
	server := httptest.NewServer(e.Server().Handler)
	defer server.Close()
	var scrapers sync.WaitGroup
	scraped, ended := make(chan error), make(chan struct{})
	for range 2 {
		scrapers.Go(func() {
			for last := 0; ; {
				now, err := fetchFaults(server)
				if err == nil && now < last {
					err = fmt.Errorf("a counter fell from %d to %d", last, now)
				}
				select {
				case scraped <- err:
					last = now
				case <-ended:
					return
				}
			}
		})
	}
	for pid := 1; pid <= processes; pid++ {
		// The scraper that reports starts again at once, beside the next events.
		if err := <-scraped; err != nil {
			t.Error(err)
		}
		lap := tracetest.Lap{PID: pid, Faults: faults}
		if e.live(lap); pid%2 == 0 {
			e.Add(lap.Exit())
		}
	}
	close(ended)
	scrapers.Wait()
	if got, err := fetchFaults(server); got != processes*faults {
		t.Errorf("%d faults, want %d; %v", got, processes*faults, err)
	}
	scrape(t, e, fmt.Sprint("qtrace_processes ", processes/2))
}

func TestAScrapeChangesNoState(t *testing.T) {
	// The devices fault in the opposite order to that in which they appear, and not all can have a label.
	events := tracetest.Reuse()
	lap := func(i int) tracetest.Lap {
		return tracetest.Lap{PID: 1 + i, Device: fmt.Sprint("soft", 1+i), Faults: 1}
	}
	for i := range maxDevices + 1 {
		events = append(events, lap(i).Create()...)
	}
	reused := len(tracetest.Reuse())
	last := func(scraping bool) (lines []string) {
		e := New(analysis.Options{})
		for i, event := range events {
			if e.Add(event); scraping && (i < reused || i == len(events)-1) {
				scrape(t, e)
			}
		}
		for i := maxDevices; i >= 0; i-- {
			for event := range lap(i).Post() {
				e.Add(event)
			}
		}
		e.Add(tracetest.Lap{}.Exit())
		for line := range strings.Lines(scrape(t, e)) {
			if strings.HasPrefix(line, "qtrace_") {
				lines = append(lines, line)
			}
		}
		return lines
	}
	if diff := cmp.Diff(last(false), last(true)); diff != "" {
		t.Errorf("scrapes changed the metrics:\n%s", diff)
	}
}

func TestAVerbThatHasNoNameIsCounted(t *testing.T) {
	e := started(analysis.Options{})
	e.live(tracetest.Lap{})
	e.Add(&trace.Fault{Header: trace.Header{PID: 812, TID: 812}, Address: 4096, Verb: 100, Cause: 101})
	scrape(t, e, `qtrace_faults_total{cause="101",device="none",kind="none",phase="datapath",verb="100"} 1`,
		`qtrace_findings_total{rule="datapath-fault",severity="warning"} 1`)
}

func TestAStuckFaultShowsWhileItLasts(t *testing.T) {
	e := started(analysis.Options{})
	for event := range tracetest.Stuck() {
		e.Add(event)
	}
	scrape(t, e, `qtrace_live_findings{rule="stuck-fault",severity="error"} 1`)
}
