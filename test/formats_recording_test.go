package test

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
	must(t, err)
	want := parseReport(t, saved)
	sameAs(t, "faults on the rings", 200, want.datapath("sq", "rq", "srq", "index"))
	for _, sample := range []string{sampleBefore, sampleJSON} {
		got := parseReport(t, []byte(replayed(t, sample, "--format", "json")))
		got.requireComplete(t)
		sameAs(t, "processes of "+sample, want.Processes, got.Processes)
		sameAs(t, "buffers of "+sample, want.Buffers, got.Buffers)
		sameAs(t, "verbs of "+sample, want.Verbs, got.Verbs)
		compareReports(t, 0, sample, sampleAfter).confirmRingsMoved(t, 4096, "wrid")
	}
}

func TestWrongFilesAreRefusedByName(t *testing.T) {
	whole, err := os.ReadFile(sampleBefore)
	must(t, err)
	const firstBlock = 12
	newer, oversized := slices.Clone(whole), slices.Clone(whole)
	newer[8] = 2
	header := oversized[firstBlock:]
	binary.LittleEndian.PutUint32(header[4:], 3<<30)
	binary.LittleEndian.PutUint32(header[12:], crc32.Checksum(header[:12], crc32.MakeTable(crc32.Castagnoli)))

	for name, c := range map[string]struct{ content, cause string }{
		"empty":     {"", "the file is empty"},
		"program":   {"\x7fELF\x02\x01\x01", "not a qtrace recording or JSON report"},
		"text":      {replayed(t, sampleBefore), "not a qtrace recording or JSON report"},
		"other":     {`{"name": "app"}`, "not a qtrace report"},
		"perf":      {"PERFILE2h", "recorded by perf"},
		"pprof":     {replayed(t, sampleBefore, "--format", "pprof"), "gzip"},
		"jsonl":     {replayed(t, sampleBefore, "--format", "jsonl"), "jsonl events"},
		"perfetto":  {replayed(t, sampleBefore, "--format", "perfetto"), "Perfetto"},
		"crlf":      {strings.ReplaceAll(string(whole), "\n", "\r\n"), "binary mode"},
		"newer":     {string(newer), "format version 2 .* use a newer qtrace"},
		"oversized": {string(oversized), "the limit is 4 MiB"},
		"stub":      {string(whole[:20]), "cut short before its first event"},
	} {
		path := filepath.Join(t.TempDir(), name)
		must(t, os.WriteFile(path, []byte(c.content), 0o600))
		for _, command := range []string{"report", "diff"} {
			stdout, stderr := printed(t, 1, qtraceBinary(t), command, sampleBefore, path)
			must(t, lacking(stdout+stderr, `\Aqtrace: `+path+`: .*`+c.cause+`.*\n\z`))
		}
	}
	_, stderr := printed(t, 1, qtraceBinary(t), "report", "/dev/zero")
	must(t, lacking(stderr, "not a qtrace recording"))
	_, stderr = printed(t, 1, qtraceBinary(t), "report", sampleJSON, "--format", "pprof")
	must(t, lacking(stderr, "--format pprof needs the events"))
}

func TestRecordingOutlivesAKilledTracer(t *testing.T) {
	need.Root(t)
	path := filepath.Join(t.TempDir(), "killed.qt")
	ring := startRingwriter(t)
	tracer := startDaemon(t, qtraceBinary(t), "attach", "-p", ring.id(), "--record", path)
	tracer.await("tracing")
	ring.writePages(40)
	// The workload is idle now, so only the passing of time can write the block.
	eventually(t, func() error {
		text, _ := exec.Command(qtraceBinary(t), "report", path).Output()
		return lacking(string(text), "40 faults in the data path")
	})
	must(t, tracer.Process.Kill())
	_ = tracer.Wait() // it was killed
	ring.writePages(10)

	report := parseReport(t, []byte(replayed(t, path, "--format", "json")))
	if report.Complete || report.datapath("sq") != 40 {
		t.Errorf("complete is %t with %d faults, want false with 40", report.Complete, report.datapath("sq"))
	}
	text, _ := printed(t, 4, qtraceBinary(t), "report", path, "--fail-on", "error")
	must(t, lacking(text, `\AINCOMPLETE`, "cut short"))
}

func TestFilesUnderSudoBelongToTheUser(t *testing.T) {
	need.Root(t)
	const nobody = 65534
	dir, err := os.MkdirTemp(binDir, "sudo-") //nolint:usetesting // another user must reach it
	must(t, err)
	must(t, os.Chmod(dir, 0o755))
	recording, report := filepath.Join(dir, "ring.qt"), filepath.Join(dir, "ring.json")
	// Real sudo is in TestRecordingsInTheGuest, where its rules may be changed.
	printed(t, 0, "env", "SUDO_UID=65534", "SUDO_GID=65534", "sh", "-c", `umask 0; exec "$@"`, "-",
		qtraceBinary(t), "run", "--record", recording, "--format", "json", "-o", report, "--", workload(t, "ringwriter"))
	for _, path := range []string{recording, report} {
		info, err := os.Stat(path)
		must(t, err)
		if owner, _ := info.Sys().(*syscall.Stat_t); info.Mode() != 0o600 || owner.Uid != nobody || owner.Gid != nobody {
			t.Errorf("%s has mode %s and owner %d:%d", path, info.Mode(), owner.Uid, owner.Gid)
		}
	}
	readAs := func(uid uint32) string {
		cmd := exec.Command(qtraceBinary(t), "report", recording)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		text, _ := cmd.CombinedOutput()
		return string(text)
	}
	must(t, lacking(readAs(nobody), `\A64 faults in the data path`))
	must(t, lacking(readAs(nobody-1), `permission denied`))
}
