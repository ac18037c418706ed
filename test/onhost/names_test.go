package onhost

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtrace/test/harness"
)

// strippedWriter makes app, a ringwriter without symbols, and its debug file in store/. A script finds the build ID in $id.
func strippedWriter(t *testing.T) (m harness.Machine, setID string) {
	m = harness.Host(t)
	full := harness.Workload(t, "ringwriter")
	m.Run("mkdir store; objcopy --only-keep-debug --compress-debug-sections " + full + " store/app.debug; strip -o app " + full)
	return m, `id=$(readelf -n app | awk '/Build ID/ {print $3}'); `
}

// faultingLine is the line of ringwriter that writes to the ring.
func faultingLine(t *testing.T) string {
	source, err := os.ReadFile("workloads/ringwriter.c")
	harness.Must(t, err)
	lines := strings.Split(string(source), "\n")
	return fmt.Sprint("ringwriter.c:", 1+slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "ring[written++") }))
}

type placedFinding struct {
	Rule string
	Site string `json:"call_site"`
	Line string `json:"call_site_line"`
}

// datapathSites returns each datapath-fault's call site and line.
func datapathSites(r *harness.Report) (sites []string) {
	var placed struct{ Findings []placedFinding }
	r.Decode(&placed)
	for _, f := range placed.Findings {
		if f.Rule == "datapath-fault" {
			sites = append(sites, strings.TrimSpace(f.Site+" "+f.Line))
		}
	}
	return sites
}

func TestDebugFilesNameAStrippedProgram(t *testing.T) {
	named := "post_entries " + faultingLine(t)
	for name, c := range map[string]struct{ prepare, flags, want string }{
		"debug link": {"objcopy --add-gnu-debuglink=store/app.debug app; mv store .debug;", "", named},
		"debug dir":  {"", "--debug-dir store", named},
		"debuginfod": {"mkdir -p cache/$id; mv store/app.debug cache/$id/debuginfo; export DEBUGINFOD_CACHE_PATH=$PWD/cache;", "", named},
		"mini":       {"strip -g store/app.debug; xz store/app.debug; objcopy --add-section .gnu_debugdata=store/app.debug.xz app;", "", "post_entries"},
	} {
		t.Run(name, func(t *testing.T) {
			m, setID := strippedWriter(t)
			m.Run(setID + c.prepare + harness.RunToReport + c.flags + " -- ./app")
			harness.Equal(t, "call sites", []string{c.want}, datapathSites(m.Report("report.json")))
		})
	}
}

func TestDebugFileInTheTargetsRoot(t *testing.T) {
	for name, enter := range map[string]string{
		"container": `install -D ../store/app.debug usr/lib/debug/.build-id/${id:0:2}/${id:2}.debug; mkdir old; pivot_root . old; exec`,
		"chroot":    `cp ../store/app.debug .; objcopy --add-gnu-debuglink=app.debug app; exec chroot .`,
	} {
		t.Run(name, func(t *testing.T) {
			m, setID := strippedWriter(t)
			app := m.Start(setID + `export id; mkdir root; exec unshare --mount bash -ec 'mount -t tmpfs none root
				cp --parents app $(ldd app | grep -o "/[^ ]*") root; cd root; ` + enter + ` /app -i'`)
			app.Await("ready")
			tracer := m.Attach("", "", app.PID())
			app.Input("10\n")
			app.CloseInput()
			harness.Equal(t, "call sites", []string{"post_entries " + faultingLine(t)}, datapathSites(tracer.Ended(0)))
		})
	}
}

func TestRecordingIsNamedAfterwards(t *testing.T) {
	m, setID := strippedWriter(t)
	m.Run("mkdir empty; " + harness.RunToReport + "--record app.qt -- ./app")
	m.Run("mv app gone")
	recording, store := filepath.Join(m.Dir, "app.qt"), filepath.Join(m.Dir, "store")
	harness.Must(t, harness.Match(strings.Join(datapathSites(m.Report("report.json")), "\n"), `\Aapp\+0x[0-9a-f]+\z`))

	r := harness.ParseReport(t, []byte(harness.Replay(t, recording, "--debug-dir", store, "--format", "json")))
	harness.Equal(t, "call sites", []string{"post_entries " + faultingLine(t)}, datapathSites(r))
	harness.Equal(t, "warnings", m.Report("report.json").Warnings, r.Warnings)
	harness.Must(t, harness.Match(harness.Replay(t, recording, "--debug-dir", store, "--format", "folded"), `main;send_batch;post_entries;\[sq datapath\] 64$`))

	id := strings.TrimSpace(m.Run("mv gone app; " + setID + "echo $id"))
	r = harness.ParseReport(t, []byte(harness.Replay(t, recording, "--debug-dir", filepath.Join(m.Dir, "empty"), "--format", "json")))
	if !harness.Mentions(r.Warnings, id) {
		t.Errorf("no warning names the build %s that has no debug file: %q", id, r.Warnings)
	}
	_, stderr := harness.Run(t, 1, harness.Qtrace(t), "report", recording, "--debug-dir", store+"/absent")
	harness.Must(t, harness.Match(stderr, `store/absent.*no such file`))
}

// The programs have ended before the tracer looks, so only the path leads to them.
func TestLongPathsKeepTheirSymbols(t *testing.T) {
	for name, c := range map[string]struct{ depth, letters int }{"long": {12, 250}, "deep": {200, 1}, "past PATH_MAX": {20, 250}} {
		t.Run(name, func(t *testing.T) {
			m := harness.Host(t)
			folder := strings.Repeat("d", c.letters)
			script := fmt.Sprintf(`for i in $(seq %d); do mkdir %s; cd -P %[2]s; done; cp %s app; read; exec env ./app -i`, c.depth, folder, harness.Workload(t, "ringwriter"))
			app := m.Start(script)
			tracer := m.Attach("", "--record app.qt", app.PID())
			// Off the root's own mount, a path that the kernel would refuse is found through the live process.
			mustLive := c.depth*c.letters > 4096
			if !mustLive {
				m.Freeze(tracer)
			}
			app.Input("\n10\n")
			if mustLive {
				app.Await("faults")
				harness.AwaitRecorded(t, filepath.Join(m.Dir, "app.qt"), `"kind":"sq"`)
			}
			app.CloseInput()
			app.Wait()
			m.Run(fmt.Sprint("kill -CONT ", tracer.PID()))
			harness.Equal(t, "call sites", []string{"post_entries " + faultingLine(t)}, datapathSites(tracer.Ended(0)))
			harness.Must(t, harness.Match(m.Run("qtrace report app.qt --format jsonl"), fmt.Sprintf(`"%s(/%s){%d}/app"`, m.Dir, "d+", c.depth)))
		})
	}
}
