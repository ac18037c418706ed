package harness

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Soak is a run of serve against workloads/churn.c, which must be on the PATH. It has a number of
// steps, in each of which the workload churns, a traced process ends and records are lost.
type Soak struct {
	Steps  int
	Step   time.Duration // the churn of one lasts at least so long
	Rounds int           // of churn in a step, which are spread over it
	Storm  int           // faults that are timed in a step
	Flood  int           // buffers that overflow the ring
	Flags  string        // of serve
	Device string        // for real registrations, or ""
}

// SoakSample is the state of serve after one step.
type SoakSample struct {
	MiB         float64 // its resident set, and the kernel's maps
	Descriptors float64 // less the perf events of the processes that have yet to end
	FaultNS     float64 // the workload's CPU time for a fault of a storm
	TracerNS    float64 // serve's CPU time in the churn, for each fault on the queue
}

// served is a serve in the background.
type served struct {
	Job
	m    Machine
	port string
}

// Run checks in each step that the faults on the workload's queue are exact, and that the loss is reported.
func (s Soak) Run(m Machine) (samples []SoakSample) {
	m.T.Helper()
	m.Run(`echo 'int entry_point(void (*f)(void)) { f(); return 0; }' | gcc -x c -g -shared -fPIC -o library.so -`)
	w := m.StartTarget("exec churn library.so " + s.Device)
	pids, leavers := []int{w.ID}, []Job{}
	for range s.Steps {
		leavers = append(leavers, m.Start("echo ready; read -r"))
		leavers[len(leavers)-1].Await("ready")
		pids = append(pids, leavers[len(leavers)-1].PID())
	}
	serve := served{Job: m.Start("exec qtrace serve --listen 0 " + s.Flags + pidFlags(pids)), m: m}
	serve.port = regexp.MustCompile(`:(\d+)/metrics`).FindStringSubmatch(serve.Await("/metrics").Stderr)[1]
	eventsOfEach := serve.perfEvents() / len(pids)

	faults := 0
	// A fault that has been counted shows that serve has read all that came before it.
	catchUp := func() {
		faults += w.Do("rounds 1")
		Eventually(m.T, func() error {
			if got := serve.sum(`qtrace_faults_total\{.*kind="sq",phase="datapath"`); got != faults {
				return fmt.Errorf("serve counts %d faults on the queue, and getrusage %d", got, faults)
			}
			return nil
		})
	}
	for step, leaver := range leavers {
		const batch = 4
		began, cpuBefore, faultsBefore := time.Now(), serve.cpuTime(), faults
		for done := 0; done < s.Rounds; done += batch {
			faults += w.Do("rounds %d", batch)
			time.Sleep(time.Until(began.Add(s.Step * time.Duration(done+batch) / time.Duration(s.Rounds)))) // sets the pace
		}
		catchUp()
		sample := SoakSample{TracerNS: (serve.cpuTime() - cpuBefore) / float64(faults-faultsBefore)}
		sample.FaultNS = float64(w.Do("storm %d", s.Storm))

		const lostRecords = `qtrace_lost_events_total\{type="other"`
		lost := serve.sum(lostRecords)
		m.Freeze(serve)
		w.Do("flood %d", s.Flood)
		leaver.CloseInput()
		leaver.Wait()
		serve.Signal(syscall.SIGCONT)
		events := eventsOfEach * (len(leavers) - step)
		Eventually(m.T, func() error {
			if now, open := serve.sum(lostRecords), serve.perfEvents(); now == lost || open != events {
				return fmt.Errorf("step %d: %d records are lost, and %d perf events open, want %d", step, now-lost, open, events)
			}
			return nil
		})
		sample.MiB, sample.Descriptors = serve.memory()/(1<<20), serve.number("ls fd | wc -l")-float64(events)
		m.T.Logf("step %2d: %.1f MiB, %.0f descriptors, %.0f ns for a fault of a storm, %.0f ns of serve for one on the queue",
			step+1, sample.MiB, sample.Descriptors, sample.FaultNS, sample.TracerNS)
		samples = append(samples, sample)
	}
	catchUp()
	if s.Device != "" && serve.sum(`qtrace_kernel_faults_total\{phase="pin"`) < 0 {
		m.T.Error("serve saw no registration")
	}
	serve.Signal(syscall.SIGTERM)
	if result := serve.Wait(); result.Status != 0 {
		m.T.Errorf("serve: %s", result)
	}
	w.Finish(0)
	return samples
}

// RequireLevel compares the median of a figure in the last third of a soak with that in the second. The
// first third is for caches and tables to fill. The figure may grow by a factor, and then by slack.
func RequireLevel(m Machine, what string, samples []SoakSample, figure func(SoakSample) float64, factor, slack float64) {
	m.T.Helper()
	var medians [3]float64
	for i := range medians {
		var figures []float64
		for _, sample := range samples[i*len(samples)/3 : (i+1)*len(samples)/3] {
			figures = append(figures, figure(sample))
		}
		slices.Sort(figures)
		medians[i] = figures[len(figures)/2]
	}
	m.T.Logf("%s, by thirds: %.1f", what, medians)
	if medians[2] > factor*medians[1]+slack {
		m.T.Errorf("%s does not level off: %.1f", what, medians)
	}
}

// sum adds up the series that start with a pattern. It is -1 if there is none.
func (s served) sum(series string) int {
	page := s.m.Run(`exec 3<>/dev/tcp/127.0.0.1/` + s.port + `; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3`)
	matches := regexp.MustCompile(`(?m)^`+series+`.* (\S+)$`).FindAllStringSubmatch(page, -1)
	total := float64(min(len(matches), 1) - 1)
	for _, match := range matches {
		value, err := strconv.ParseFloat(match[1], 64)
		Must(s.m.T, err)
		total += value
	}
	return int(total)
}

// number runs a script in serve's folder in /proc.
func (s served) number(script string) float64 {
	value, err := strconv.ParseFloat(strings.TrimSpace(s.m.Run(fmt.Sprintf("cd /proc/%d; %s", s.PID(), script))), 64)
	Must(s.m.T, err)
	return value
}

func (s served) perfEvents() int {
	return int(s.number(`ls -l fd 2>/dev/null | awk '/perf_event/ { n++ } END { print n + 0 }'`))
}

func (s served) cpuTime() float64 {
	return s.number(`cat task/*/schedstat | awk '{ n += $1 } END { print n }'`)
}

// memory counts once the maps that are in the resident set too.
func (s served) memory() float64 {
	return s.number(`cat fdinfo/* smaps 2>/dev/null | awk '/^memlock:/ { bytes += $2 }
		/^[0-9a-f]+-/ { mapped = /bpf-map/ } /^Rss:/ && !mapped { bytes += 1024 * $2 } END { print bytes }'`)
}
