package onhost

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"qtrace/test/harness"
)

var ringPageBytes = os.Getpagesize()

// startColdRing starts workloads/coldring.c. prefix comes before it on the command line.
func startColdRing(t testing.TB, prefix string) (harness.Machine, *harness.Target) {
	t.Helper()
	m := harness.Host(t)
	return m, m.StartTarget(prefix + harness.Workload(t, "coldring"))
}

func TestWarmTakesTheFaultsAndChangesNoByte(t *testing.T) {
	m, w := startColdRing(t, "exec ")
	mixed, file, control := w.Do("ring mixed 300"), w.Do("ring private-file 8"), w.Do("ring mr 16")

	forecast := m.Warm(0, "--dry-run", w.ID)
	harness.Equal(t, "pages present after a dry run", 200, w.Do("present %d", mixed))
	want := &harness.Warming{Pages: 208, AddedBytes: 208 * ringPageBytes, ByName: map[string]int{"mixed": 200, "private-file": 8}}
	harness.Equal(t, "warming", want, m.Warm(0, "", w.ID))
	want.DryRun = true
	harness.Equal(t, "the dry run", want, forecast)
	harness.Equal(t, "faults and wrong bytes", []int{0, 0, 0}, []int{w.Do("lap %d", mixed), w.Do("lap %d", file), w.Do("wrong %d", mixed)})
	harness.Equal(t, "pages present in a registration", 0, w.Do("present %d", control))
	harness.Equal(t, "warming with --kind mr", map[string]int{"mr": 16}, m.Warm(0, "--kind mr", w.ID).ByName)

	w.Do("fork")
	harness.Equal(t, "copies after a fork", 308*ringPageBytes, m.Warm(0, "", w.ID).AddedBytes)
	harness.Equal(t, "faults and wrong bytes after a fork", []int{0, 0}, []int{w.Do("lap %d", mixed), w.Do("wrong %d", mixed)})
	harness.Equal(t, "faults of a ring that was not warmed after the fork", 16, w.Do("lap %d", control))
	harness.Must(t, harness.Match(m.Run(fmt.Sprint("qtrace warm ", w.ID)), `\Anothing to warm: .*no queue has a cold page`))
	w.Finish(0)
}

func TestWarmLeavesWhatIsNotSafe(t *testing.T) {
	m, w := startColdRing(t, "exec ")
	var untouched []int
	for _, kind := range []string{"shared-file", "shared-memory", "userfault", "userfault-wp", "read-only"} {
		untouched = append(untouched, w.Do("ring %s 8", kind))
	}
	device, holed := w.Do("ring device 9"), w.Do("ring holed 8")
	devicePages := w.Do("present %d", device)
	before, err := os.Stat(filepath.Join(m.Dir, "shared-file"))
	harness.Must(t, err)

	got := m.Warm(3, "", w.ID)
	if got.Left["device"] < 8 { // some kernels map its first page writable
		t.Errorf("the device's pages are not left: %+v", got)
	}
	delete(got.Left, "device")
	harness.Equal(t, "warming", &harness.Warming{
		Pages: 7, AddedBytes: 7 * ringPageBytes, ByName: map[string]int{"holed": 7},
		Left: map[string]int{"shared": 16, "userfaultfd": 16, "read-only": 8, "unmapped": 1},
	}, got)
	for _, ring := range untouched {
		harness.Equal(t, fmt.Sprint("pages present in ring ", ring), 0, w.Do("present %d", ring))
	}
	harness.Equal(t, "pages present beside a hole, and of the device", []int{7, devicePages}, []int{w.Do("present %d", holed), w.Do("present %d", device)})
	harness.Equal(t, "messages for the monitor", 0, w.Do("woken"))
	after, err := os.Stat(filepath.Join(m.Dir, "shared-file"))
	harness.Must(t, err)
	harness.Equal(t, "the shared file's time", before.ModTime(), after.ModTime())

	text := m.Start(fmt.Sprint("qtrace warm -p ", w.ID)).Wait()
	harness.Must(t, harness.Match(text.Stdout+text.Stderr, `\Awarmed 0 pages; \d+ pages left cold`, `^left +16 pages \(userfaultfd\): `, `^qtrace: \d+ pages stayed cold`))
	w.Finish(0)
}

func TestWarmStaysWithinMaxBytes(t *testing.T) {
	m, w := startColdRing(t, "exec ")
	other := m.StartTarget("exec " + harness.Workload(t, "coldring"))
	rings := []int{w.Do("ring plain 100"), other.Do("ring plain 100")}
	got := m.Warm(3, fmt.Sprint("--max-bytes ", 130*ringPageBytes+1), w.ID, other.ID)
	harness.Equal(t, "pages left", map[string]int{"max-bytes": 70}, got.Left)
	harness.Equal(t, "pages present in both processes", 130, w.Do("present %d", rings[0])+other.Do("present %d", rings[1]))

	// One fault on this ring may bring in 2 MiB.
	if mode, _ := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled"); ringPageBytes == 4096 && !strings.Contains(string(mode), "[never]") {
		w.Do("free %d", rings[0])
		huge := w.Do("ring huge 8")
		m.Warm(3, "--max-bytes '1 MiB'", w.ID)
		harness.Equal(t, "pages present of a huge page that is over the limit", 0, w.Do("present %d", huge))
		if got := m.Warm(0, "--max-bytes 2m", w.ID); got.Pages != 8 || got.AddedBytes != 2<<20 && got.AddedBytes != 8*ringPageBytes {
			t.Errorf("want 8 pages in a huge page, or by themselves if none was free: %+v", got)
		}
	}
	for _, flags := range []string{"warm --max-bytes 0", "warm --max-bytes lots", "warm --max-bytes -1", "warm --name ''", "attach --max-bytes 1M"} {
		if result := m.Start(fmt.Sprint("qtrace ", flags, " -p ", w.ID)).Wait(); result.Status != 2 {
			t.Errorf("%s: want status 2, got %s", flags, result)
		}
	}
}

func TestWarmFlagWarmsNewRingsAndAfterForks(t *testing.T) {
	m, w := startColdRing(t, harness.RunToReport+fmt.Sprint("--warm --record trace.qt --max-bytes ", 300*ringPageBytes, " -- "))
	// The limit is for live buffers and children, so it does not run out.
	for range 3 {
		ring := w.Do("ring plain 90")
		w.Do("await %d", ring)
		harness.Equal(t, "faults on a new ring", 0, w.Do("lap %d", ring))
		for range 3 {
			w.Do("fork")
			w.Do("await %d", ring)
			w.Do("reap")
			harness.Equal(t, "faults after a fork", 0, w.Do("lap %d", ring))
		}
		w.Do("free %d", ring)
	}
	w.Finish(0)
	r := m.Report(harness.ReportFile)
	r.RequireComplete(t)
	harness.Equal(t, "rings, and their data-path faults", []int{3, 0}, []int{r.Count("sq"), r.Datapath("sq")})
	// A page that the workload makes cold again before qtrace has looked at it is not counted.
	if got := r.Warming(); got == nil || got.Pages == 0 || got.Pages > 3*4*90 || got.ByName["plain"] > got.Pages {
		t.Errorf("want up to 90 pages for each ring and fork: %+v", got)
	}
	recording := filepath.Join(m.Dir, "trace.qt")
	harness.RequireSameReplay(t, recording, r.Raw, "")
	for format, mark := range map[string]string{
		"text": `\AWARMED by qtrace`, "markdown": "WARMED by qtrace", "html": "WARMED by qtrace", "perfetto": "WARMED by qtrace",
		"folded": `\A\[warmed by qtrace\]`, "jsonl": `"type":"warming"`, "pprof | gunzip": "WARMED by qtrace",
	} {
		harness.Must(t, harness.Match(m.Run("qtrace report trace.qt --format "+format), mark))
	}
}

func TestAttachAndServeWarmOnlyWhenAsked(t *testing.T) {
	m, w := startColdRing(t, "exec ")
	ring := w.Do("ring plain 32")
	if r := m.Attach("", "", w.ID).Stop(0); r.Warming() != nil {
		t.Errorf("a plain attach is marked as warmed: %+v", r.Warming())
	}
	listing := m.Run(fmt.Sprintf("qtrace serve --listen 127.0.0.1:0 --duration 10ms -p %d && qtrace ls -p %[1]d", w.ID))
	harness.Equal(t, "pages present after attach, serve and ls", 0, w.Do("present %d", ring))

	// The fix is a command to paste.
	offer := regexp.MustCompile("(?m)^fix +`sudo (qtrace warm -p [0-9]+)`").FindStringSubmatch(listing)
	if offer == nil {
		t.Fatalf("no command to warm:\n%s", listing)
	}
	m.Run(offer[1])
	harness.Equal(t, "faults after the offered command", 0, w.Do("lap %d", ring))

	ring = w.Do("ring plain 32")
	tracer := m.Attach("", "--warm", w.ID)
	harness.Equal(t, "faults once attach says that it traces", 0, w.Do("lap %d", ring))
	harness.Equal(t, "pages that attach warmed", 32, tracer.Stop(0).Warming().Pages)

	server := m.Start(fmt.Sprint("exec qtrace serve --warm --listen 127.0.0.1:0 -p ", w.ID))
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(server.Await("/metrics").Stderr)
	w.Do("await %d", w.Do("ring plain 24"))
	harness.Eventually(t, func() error {
		page, err := fetchLocal(address, "/metrics")
		return cmp.Or(err, harness.Match(page, `^qtrace_warmed_pages_total 24$`))
	})
	server.Signal(syscall.SIGTERM)
	server.Wait()
	w.Finish(0)
}

func TestWarmNeverTakesAReusedPID(t *testing.T) {
	m, first := startColdRing(t, "exec setarch -R ")
	keeper := m.StartTarget("exec " + harness.Workload(t, "coldring"))
	tracer := m.Attach("", fmt.Sprint("--warm -p ", keeper.ID), first.ID)
	m.Freeze(tracer)
	first.Do("ring plain 32")
	first.Finish(0)

	// It has the same id, and a ring at the same address.
	second := m.StartTarget(fmt.Sprint("exec setarch -R ", harness.Workload(t, "coldring"), " as ", first.ID))
	ring := second.Do("ring plain 32")
	later := keeper.Do("ring plain 4")
	tracer.Signal(syscall.SIGCONT)
	keeper.Do("await %d", later)
	harness.Equal(t, "pages warmed", 4, tracer.Stop(0).Warming().Pages)
	harness.Equal(t, "its id, and its pages present", []int{first.ID, 0}, []int{second.ID, second.Do("present %d", ring)})
	second.Finish(0)
}

// It waits out qtrace's patience, and uses no CPU time meanwhile.
func TestWarmDoesNotHangOnAFault(t *testing.T) {
	m, w := startColdRing(t, "exec ")
	w.Do("ring slow-file 8")
	harness.Equal(t, "pages left", map[string]int{"busy": 8}, m.Warm(3, "", w.ID).Left)
	w.Do("free %d", w.Do("ring plain 8")) // it can still map and unmap
	w.Finish(0)
}

func TestWarmRefusesWhereItsTrialFails(t *testing.T) {
	m, w := startColdRing(t, "exec ")
	ring := w.Do("ring plain 8")
	harness.Must(t, harness.Match(m.Doctor(0, harness.DoctorCommand), `^ok warm: 16 cold pages of a child`))
	for errno, why := range map[syscall.Errno]string{
		syscall.EPERM:  "operation not permitted; .*seccomp",
		syscall.EFAULT: "does not fault pages in before it copies", // as a kernel would that checked the source first
	} {
		filtered := fmt.Sprintf("ERRNO=%d %s without-writev ", errno, harness.Workload(t, "coldring"))
		harness.Must(t, harness.Match(m.Doctor(0, filtered+harness.DoctorCommand), `^limited warm: .*`+why))
		for command, status := range map[string]int{fmt.Sprint("warm -p ", w.ID): 1, "run --warm -- touch ran": 125} {
			result := m.Start(filtered + "qtrace " + command).Wait()
			harness.Must(t, harness.Match(result.Stderr, `\Aqtrace: warming does not work here: .*`+why))
			harness.Equal(t, "status of "+command, status, result.Status)
		}
	}
	m.Run("test ! -e ran")
	harness.Equal(t, "pages present", 0, w.Do("present %d", ring))
}

func TestWideWarmAThousandTimes(t *testing.T) {
	m, w := startColdRing(t, "exec ")
	ring := w.Do("ring full 64")
	for range 1000 {
		w.Do("fork")
		harness.Equal(t, "pages warmed", 64, m.Warm(0, "", w.ID).Pages)
		harness.Equal(t, "wrong bytes and faults", []int{0, 0}, []int{w.Do("wrong %d", ring), w.Do("lap %d", ring)})
		w.Do("reap")
	}
}
