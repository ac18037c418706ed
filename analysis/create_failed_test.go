package analysis

import (
	"syscall"
	"testing"
	"time"

	"qtrace/report"
	"qtrace/trace"
)

// failure is the events of a call that fails. pin is nil if none did.
type failure struct {
	pin   *trace.Pin
	facts *trace.Refusal
	call  *trace.Control
}

// refusePage fails a registration of 4 MiB at its third page, which is plain memory until the caller changes it.
func (s *stream) refusePage() failure {
	r := at(ring, 4*mib)
	pin := s.pin(r, 0)
	pin.Errno, pin.Writable = syscall.EFAULT, true
	f := s.refuse(trace.ObjectMR, syscall.EFAULT)
	f.pin, f.call.Range = pin, r
	f.facts.Page = trace.RefusedPage{Found: true, Address: ring + 2*page, Mapped: r, Mapping: "[anon]", Readable: true, Writable: true}
	return f
}

func (s *stream) refuse(object trace.Object, errno syscall.Errno) failure {
	facts := add(s, &trace.Refusal{})
	call := add(s, &trace.Control{Action: trace.ActionCreate, Object: object, Device: "hns_0", Errno: errno, Duration: time.Millisecond, Stack: in("connect")})
	if object == trace.ObjectMR {
		call.Action = trace.ActionRegister
	}
	return failure{facts: facts, call: call}
}

func inLibrary(file, function string) *trace.Stack {
	return &trace.Stack{Frames: []trace.Frame{{Function: function, File: "/usr/lib/" + file}, {Function: "connect"}}, Site: 1}
}

type refusalCase struct {
	reason report.Refusal
	ruleCase
}

func onPage(change func(*trace.RefusedPage)) func(*stream) {
	return func(s *stream) { change(&s.refusePage().facts.Page) }
}

func onFile(system string, bytes uint64) func(*stream) {
	return onPage(func(p *trace.RefusedPage) {
		p.Mapping, p.Shared, p.FileSystem, p.Offset, p.FileBytes = "/data/pool", true, system, 2*page, bytes
	})
}

func killed(signal syscall.Signal, outOfMemory bool, used uint64) func(*stream) {
	return func(s *stream) {
		f := s.refusePage()
		f.call.Killed, f.call.Unfinished, f.facts.Signal, f.facts.OutOfMemory = true, true, signal, outOfMemory
		f.facts.Memory = trace.Limit{Name: "job", Most: 64 * mib, Wanted: used}
	}
}

var refusalCases = []refusalCase{
	{"hole", ruleCase{"a hole", onPage(func(p *trace.RefusedPage) { p.Mapped = trace.Range{} }), found(
		"warning: ibv_reg_mr of 4 MiB at 0x7f0000000000 on hns_0 in connect on thread app 100 failed with EFAULT: page 3 of 1,024, at 0x7f0000002000, is not mapped")}},
	{"read-only", ruleCase{"read-only", onPage(func(p *trace.RefusedPage) { p.Writable = false }), found("4 MiB of [anon] that is read-only", "without the write flags")}},
	{"read-only", ruleCase{"shared and read-only, for reading", func(s *stream) {
		f := s.refusePage()
		f.pin.Writable, f.facts.Page.Writable, f.facts.Page.Shared = false, false, true
	}, found("shared and read-only", "MAP_PRIVATE")}},
	{"no-access", ruleCase{"PROT_NONE", onPage(func(p *trace.RefusedPage) { p.Readable, p.Writable = false, false }), found("PROT_NONE", "mprotect")}},
	{"no-access", ruleCase{"a guard page in a process with a GPU", func(s *stream) {
		s.mmap(at(ring+8*mib, page)).Name = "/dev/nvidiactl"
		p := &s.refusePage().facts.Page
		p.Readable, p.Writable = false, false
	}, found("PROT_NONE")}},
	{"device-memory", ruleCase{"a pointer from cudaMalloc", func(s *stream) {
		s.mmap(at(ring+8*mib, page)).Name = "/dev/nvidiactl"
		p := &s.refusePage().facts.Page
		p.Readable, p.Writable, p.Address = false, false, ring
	}, found("uses /dev/nvidiactl", "ibv_reg_dmabuf_mr", "nvidia-peermem")}},
	{"device-memory", ruleCase{"a PCI resource", onPage(func(p *trace.RefusedPage) { p.OfDevice, p.Mapping = true, "/sys/resource0" }), found("mapped from /sys/resource0")}},
	{"past-end", ruleCase{"a short file", onFile("ext4", 2*page), found("past the end of /data/pool, which has 8 KiB", "ftruncate")}},
	{"file-backed", ruleCase{"a file on a disk", onFile("ext4", 4*mib), found("on ext4", "tmpfs")}},
	{"no-space", ruleCase{"a full tmpfs", onFile("tmpfs", 4*mib), found("8 KiB into /data/pool", "--shm-size")}},
	{"no-space", ruleCase{"no huge page", onFile("hugetlbfs", 4*mib), found("nr_hugepages")}},
	{"unknown", ruleCase{"a page that looks sound", onPage(func(*trace.RefusedPage) {}), found("could not be brought in")}},
	{"unknown", ruleCase{"facts from an earlier call", func(s *stream) {
		f := s.refusePage()
		f.facts.Page.Mapped, f.call.Time = trace.Range{}, time.Second
	}, found("failed with EFAULT; fix")}},
	{"cgroup-limit", ruleCase{"rdma.max", func(s *stream) {
		s.refuse(trace.ObjectQP, syscall.EAGAIN).facts.Objects = trace.Limit{Name: "job", Most: 16, Wanted: 17}
	}, found("ibv_create_qp on hns_0", "cgroup job allows 16 objects", "hca_object")}},
	{"device-limit", ruleCase{"a CQ that is too deep, through MPI", func(s *stream) {
		f := s.refuse(trace.ObjectCQ, syscall.EINVAL)
		f.facts.Size, f.call.Stack = trace.Limit{Name: "max_cqe", Most: 32767, Wanted: 40000}, inLibrary("libmpi.so.40", "")
	}, found("warning: ibv_create_cq on hns_0 in connect (through MPI)", "40,000, and the device's max_cqe is 32,767")}},
	{"device-limit", ruleCase{"no more QPs", func(s *stream) { s.refuse(trace.ObjectQP, syscall.ENOSPC) }, found("ENOSPC: the device has no more")}},
	{"out-of-memory", ruleCase{"no memory, through UCX", func(s *stream) {
		s.refuse(trace.ObjectQP, syscall.ENOMEM).call.Stack = inLibrary("libuct_ib.so.0", "uct_md_open")
	}, found("warning", "has no memory for it")}},
	{"cgroup-limit", ruleCase{"killed at memory.max", killed(syscall.SIGKILL, true, 64*mib), found("warning", "was killed: the OOM killer", "cgroup job is 64 MiB")}},
	{"out-of-memory", ruleCase{"killed far below it", killed(syscall.SIGKILL, true, mib), found("the host or its NUMA node")}},
	{"unknown", ruleCase{"killed from outside", killed(syscall.SIGKILL, false, mib), found("warning", "signal 9 came after 1 ms; memory.max")}},
	{"unknown", ruleCase{"Ctrl-C", killed(syscall.SIGINT, false, mib), found("note", "signal 2")}},
	{"unknown", ruleCase{"remote write alone", func(s *stream) {
		s.refuse(trace.ObjectMR, syscall.EINVAL).call.Access = trace.AccessRemoteWrite
	}, found("warning", "need IBV_ACCESS_LOCAL_WRITE")}},
	{"unknown", ruleCase{"libfabric's search for the inline size", func(s *stream) {
		s.refuse(trace.ObjectQP, syscall.EINVAL).call.Stack = inLibrary("libfabric.so.1", "")
	}, found("note: ibv_create_qp on hns_0 in connect (through libfabric)", "nothing, if")}},
	{"unknown", ruleCase{"the same through librdmacm", func(s *stream) {
		s.refuse(trace.ObjectQP, syscall.EINVAL).call.Stack = inLibrary("librdmacm.so.1", "")
	}, found("warning")}},
	{"unknown", ruleCase{"a dma-buf with no file", func(s *stream) { s.refuse(trace.ObjectMR, syscall.EBADF).call.DMABuf = true }, found("note: ibv_reg_dmabuf_mr")}},
	{"hole", ruleCase{"the program's bad pointer, through UCX", func(s *stream) {
		f := s.refusePage()
		f.facts.Page.Mapped, f.call.Stack = trace.Range{}, inLibrary("libucp.so.0", "ucp_mem_map")
	}, found("warning")}},
	{"", ruleCase{"another thread calls exit", killed(0, false, mib), nil}},
	{"", ruleCase{"the memlock limit", func(s *stream) {
		f := s.refusePage()
		f.pin.Errno, f.pin.MemlockLimit, f.call.Errno = syscall.ENOMEM, mib, syscall.ENOMEM
	}, nil}},
	{"", ruleCase{"a change of state", func(s *stream) { s.refuse(trace.ObjectQP, syscall.EINVAL).call.Action = trace.ActionModify }, nil}},
	{"", ruleCase{"success", func(s *stream) { s.refuse(trace.ObjectQP, 0) }, nil}},
}

func init() {
	for _, c := range refusalCases {
		moreRuleCases[report.RuleCreateFailed] = append(moreRuleCases[report.RuleCreateFailed], c.ruleCase)
	}
}

func TestEachRefusalHasItsReason(t *testing.T) {
	for _, c := range refusalCases {
		s := newStream()
		c.write(s)
		var reason report.Refusal
		for _, f := range findingsOf(s.report(t, Options{}), report.RuleCreateFailed) {
			reason = f.Reason
		}
		equal(t, c.name, reason, c.reason)
	}
}

// A rule's name matches at any severity, and a severity leaves out what is below it.
func TestGatesOnAProbe(t *testing.T) {
	s := newStream()
	s.name(trace.KindSQ, at(ring, page))
	s.refuse(trace.ObjectMR, syscall.EBADF).call.DMABuf = true
	r := s.report(t, Options{})
	for spec, fails := range map[string]bool{"create-failed": true, "note": true, "warning": false} {
		equal(t, "--fail-on "+spec, gateOn(t, spec).Check(r).Verdict == Failed, fails)
	}
}
