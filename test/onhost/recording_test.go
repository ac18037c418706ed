package onhost

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

// The samples were saved by format version 1, from lap on the hns provider of
// rdma-core 63.1 and 64.0. They are never made again: later versions must read them.
const (
	sampleBefore = "testdata/v1/hns-63.1.qt"
	sampleAfter  = "testdata/v1/hns-64.0.qt"
	sampleJSON   = "testdata/v1/hns-63.1.json"
	sampleFaults = 230 // in the data path, of sampleBefore
)

func TestSamplesOfVersion1OpenWhole(t *testing.T) {
	saved, err := os.ReadFile(sampleJSON)
	harness.Must(t, err)
	want := harness.ParseReport(t, saved)
	harness.Equal(t, "faults on the rings", 200, want.Datapath("sq", "rq", "srq", "index"))
	for _, sample := range []string{sampleBefore, sampleJSON} {
		got := harness.ParseReport(t, []byte(harness.Replay(t, sample, "--format", "json")))
		got.RequireComplete(t)
		harness.Equal(t, "processes of "+sample, want.Processes, got.Processes)
		harness.Equal(t, "buffers of "+sample, want.Buffers, got.Buffers)
		harness.Equal(t, "verbs of "+sample, want.Verbs, got.Verbs)
		harness.CompareReports(t, 0, sample, sampleAfter).CheckRingsMoved(t, 4096, "wrid")
	}
}

func TestWrongFilesAreRefusedByName(t *testing.T) {
	whole, err := os.ReadFile(sampleBefore)
	harness.Must(t, err)
	const firstBlock = 12
	newer, oversized := slices.Clone(whole), slices.Clone(whole)
	newer[8] = 99
	header := oversized[firstBlock:]
	binary.LittleEndian.PutUint32(header[4:], 3<<30)
	binary.LittleEndian.PutUint32(header[12:], crc32.Checksum(header[:12], crc32.MakeTable(crc32.Castagnoli)))

	for name, c := range map[string]struct{ content, cause string }{
		"empty":     {"", "the file is empty"},
		"program":   {"\x7fELF\x02\x01\x01", "not a qtrace recording or JSON report"},
		"text":      {harness.Replay(t, sampleBefore), "not a qtrace recording or JSON report"},
		"other":     {`{"name": "app"}`, "not a qtrace report"},
		"perf":      {"PERFILE2h", "recorded by perf"},
		"pprof":     {harness.Replay(t, sampleBefore, "--format", "pprof"), "gzip"},
		"jsonl":     {harness.Replay(t, sampleBefore, "--format", "jsonl"), "jsonl events"},
		"perfetto":  {harness.Replay(t, sampleBefore, "--format", "perfetto"), "Perfetto"},
		"crlf":      {strings.ReplaceAll(string(whole), "\n", "\r\n"), "binary mode"},
		"newer":     {string(newer), "format version 99 .* use a newer qtrace"},
		"oversized": {string(oversized), "the limit is 4 MiB"},
		"stub":      {string(whole[:20]), "cut short before its first event"},
	} {
		path := filepath.Join(t.TempDir(), name)
		harness.Must(t, os.WriteFile(path, []byte(c.content), 0o600))
		for _, command := range []string{"report", "diff"} {
			stdout, stderr := harness.Run(t, 1, harness.Qtrace(t), command, sampleBefore, path)
			harness.Must(t, harness.Match(stdout+stderr, `\Aqtrace: `+path+`: .*`+c.cause+`.*\n\z`))
		}
	}
	_, stderr := harness.Run(t, 1, harness.Qtrace(t), "report", "/dev/zero")
	harness.Must(t, harness.Match(stderr, "not a qtrace recording"))
	_, stderr = harness.Run(t, 1, harness.Qtrace(t), "report", sampleJSON, "--format", "pprof")
	harness.Must(t, harness.Match(stderr, "--format pprof needs the events"))
}

func TestRecordingOutlivesAKilledTracer(t *testing.T) {
	need.Root(t)
	path := filepath.Join(t.TempDir(), "killed.qt")
	ring := startRingwriter(t)
	tracer := harness.Start(t, harness.Qtrace(t), "attach", "-p", ring.ID(), "--record", path)
	tracer.Await("tracing")
	writePages(ring, 40)
	// The workload is idle now, so only the passing of time can write the block.
	harness.Eventually(t, func() error {
		text, _ := exec.Command(harness.Qtrace(t), "report", path).Output()
		return harness.Match(string(text), "40 faults in the data path")
	})
	harness.Must(t, tracer.Process.Kill())
	_ = tracer.Wait() // it was killed
	writePages(ring, 10)

	report := harness.ParseReport(t, []byte(harness.Replay(t, path, "--format", "json")))
	if report.Complete || report.Datapath("sq") != 40 {
		t.Errorf("complete is %t with %d faults, want false with 40", report.Complete, report.Datapath("sq"))
	}
	text, _ := harness.Run(t, 4, harness.Qtrace(t), "report", path, "--fail-on", "error")
	harness.Must(t, harness.Match(text, `\AINCOMPLETE`, "cut short"))
}

func TestFilesUnderSudoBelongToTheUser(t *testing.T) {
	need.Root(t)
	const nobody = 65534
	dir, err := os.MkdirTemp(harness.BinDir, "sudo-") //nolint:usetesting // another user must reach it
	harness.Must(t, err)
	harness.Must(t, os.Chmod(dir, 0o755))
	recording, report := filepath.Join(dir, "ring.qt"), filepath.Join(dir, "ring.json")
	// Real sudo is in TestRecordingsInTheGuest, where its rules may be changed.
	harness.Run(t, 0, "env", "SUDO_UID=65534", "SUDO_GID=65534", "sh", "-c", `umask 0; exec "$@"`, "-",
		harness.Qtrace(t), "run", "--record", recording, "--format", "json", "-o", report, "--", harness.Workload(t, "ringwriter"))
	for _, path := range []string{recording, report} {
		info, err := os.Stat(path)
		harness.Must(t, err)
		if owner, _ := info.Sys().(*syscall.Stat_t); info.Mode() != 0o600 || owner.Uid != nobody || owner.Gid != nobody {
			t.Errorf("%s has mode %s and owner %d:%d", path, info.Mode(), owner.Uid, owner.Gid)
		}
	}
	readAs := func(uid uint32) string {
		cmd := exec.Command(harness.Qtrace(t), "report", recording)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		text, _ := cmd.CombinedOutput()
		return string(text)
	}
	harness.Must(t, harness.Match(readAs(nobody), afterAnyLoss+`64 faults in the data path`))
	harness.Must(t, harness.Match(readAs(nobody-1), `permission denied`))
}
