package harness

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Report is the JSON contract, written out apart from the product's own
// types so that a change to it fails a test.
type Report struct {
	Schema        int            `json:"schema"`
	Complete      bool           `json:"complete"`
	Incomplete    []string       `json:"incomplete"`
	Lost          int            `json:"lost"`
	Warnings      []string       `json:"warnings"`
	CommandStatus int            `json:"command_status"`
	Processes     []Process      `json:"processes"`
	Buffers       []Buffer       `json:"buffers"`
	OtherFaults   int            `json:"other_faults"`
	Verbs         map[string]int `json:"verbs"`
	Madvise       []struct {
		Advice string `json:"advice"`
		Calls  int    `json:"calls"`
		Failed int    `json:"failed"`
	} `json:"madvise"`
	Findings []Finding `json:"findings"`

	// The rest is documented, but beyond the fixed contract.
	LostFaults     int            `json:"lost_faults"`
	ForkProtection ForkProtection `json:"fork_protection"`
	Crashes        []Crash        `json:"crashes"`

	// Slow has the findings of register-slow, and Findings does not. A busy machine
	// can make any large registration of untouched memory slow, so they cannot be foretold.
	Slow []Finding `json:"-"`

	Raw []byte     `json:"-"`
	T   testing.TB `json:"-"`
}

// Process is an entry of "processes".
type Process struct {
	PID    int    `json:"pid"`
	Comm   string `json:"comm"`
	Faults int    `json:"faults"`

	Parent      int    `json:"parent"`
	PinnedBytes int    `json:"pinned_bytes"`
	Cgroup      string `json:"cgroup"`
}

// ForkProtection is "fork_protection".
type ForkProtection struct {
	InForce   bool   `json:"in_force"`
	Requested bool   `json:"requested"`
	Needed    string `json:"needed"`
}

// Crash is an entry of "crashes".
type Crash struct {
	Parent   int    `json:"parent"`
	Signal   string `json:"signal"`
	Address  string `json:"address"`
	Handled  bool   `json:"handled"`
	CallSite string `json:"call_site"`
	RDMA     bool   `json:"rdma"`
	Range    string `json:"range"`
}

// Buffer is an entry of "buffers".
type Buffer struct {
	PID      int    `json:"pid"`
	Kind     string `json:"kind"`
	Object   string `json:"object"`
	Number   int    `json:"number"`
	Device   string `json:"device"`
	Name     string `json:"name"`
	Address  string `json:"address"`
	Bytes    uint64 `json:"bytes"`
	Source   string `json:"source"`
	Live     bool   `json:"live"`
	Pinned   bool   `json:"pinned"`
	Dontfork bool   `json:"dontfork"`
	Faults   struct {
		Populate int `json:"populate"`
		Pin      int `json:"pin"`
		Setup    int `json:"setup"`
		Datapath int `json:"datapath"`
	} `json:"faults"`
	Verbs  map[string]int `json:"verbs"`
	Causes map[string]int `json:"causes"`

	// The rest is documented, but beyond the fixed contract.
	Backing   string `json:"backing"`
	CallSites []struct {
		Site   string `json:"site"`
		Faults int    `json:"faults"`
	} `json:"call_sites"`
	Residency Residency `json:"residency"`
	Folded    int       `json:"folded"`
}

// Residency is a buffer's "residency".
type Residency struct {
	Resident int `json:"resident"`
	Cold     int `json:"cold"`
	Huge     int `json:"huge"`
	Node     int `json:"node"`
}

// Finding is an entry of "findings".
type Finding struct {
	Rule     string `json:"rule"`
	Severity string `json:"severity"`
	Message  string `json:"message"`
	Fix      string `json:"fix"`

	PID      int    `json:"pid"`
	Buffer   string `json:"buffer"`
	CallSite string `json:"call_site"`
}

// ParseReport decodes a report and checks what the contract says of every one.
func ParseReport(t testing.TB, data []byte) *Report {
	t.Helper()
	r := &Report{Raw: data, T: t}
	if err := json.Unmarshal(data, r); err != nil {
		t.Fatalf("report: %v\n%s", err, data)
	}
	if r.Schema != 1 {
		t.Errorf("schema is %d, want 1", r.Schema)
	}
	if r.Incomplete == nil || r.Warnings == nil || r.Processes == nil || r.Buffers == nil ||
		r.Verbs == nil || r.Madvise == nil || r.Findings == nil {
		t.Errorf("a list or map of the report is null or missing:\n%s", data)
	}
	if r.Complete != (len(r.Incomplete) == 0) || r.Complete && r.Lost > 0 {
		t.Errorf("complete is %t with %d lost and the reasons %q", r.Complete, r.Lost, r.Incomplete)
	}
	r.Slow = r.OfRule("register-slow")
	r.Findings = slices.DeleteFunc(r.Findings, func(f Finding) bool { return f.Rule == "register-slow" })
	placed := r.OtherFaults
	for _, b := range r.Buffers {
		placed += b.Faults.Setup + b.Faults.Datapath
		if b.Verbs == nil || b.Causes == nil || b.Start() == 0 && b.Folded == 0 && b.Backing != "device" && (b.Backing != "on-demand" || b.Bytes > 0) {
			t.Errorf("buffer lacks its verbs, causes or address: %+v", b)
		}
	}
	if placed != r.Faults() {
		t.Errorf("processes took %d faults, but buffers and other_faults add up to %d", r.Faults(), placed)
	}
	return r
}

// Decode reads the report into a struct of the test's own, for fields that Report lacks.
func (r *Report) Decode(into any) {
	r.T.Helper()
	Must(r.T, json.Unmarshal(r.Raw, into))
}

// Faults is the total of all processes.
func (r *Report) Faults() (sum int) {
	for _, p := range r.Processes {
		sum += p.Faults
	}
	return sum
}

// Process returns the zero value for one that the report lacks.
func (r *Report) Process(pid int) Process {
	if i := slices.IndexFunc(r.Processes, func(p Process) bool { return p.PID == pid }); i >= 0 {
		return r.Processes[i]
	}
	return Process{}
}

// OfKind returns the buffers of the given kinds.
func (r *Report) OfKind(kinds ...string) []Buffer {
	return slices.DeleteFunc(slices.Clone(r.Buffers), func(b Buffer) bool { return !slices.Contains(kinds, b.Kind) })
}

// Datapath sums the data-path faults on buffers of the given kinds.
func (r *Report) Datapath(kinds ...string) (sum int) {
	for _, b := range r.OfKind(kinds...) {
		sum += b.Faults.Datapath
	}
	return sum
}

// OfRule returns the findings of one rule.
func (r *Report) OfRule(rule string) []Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Rule != rule })
}

// RequireComplete ends the test unless the report says that it saw everything.
func (r *Report) RequireComplete(t testing.TB) {
	t.Helper()
	if !r.Complete {
		t.Fatalf("the report is incomplete: %q", r.Incomplete)
	}
}

// Start is the buffer's address, or 0 if that is malformed.
func (b Buffer) Start() uint64 {
	address, _ := strconv.ParseUint(b.Address, 0, 64)
	return address
}

// Sites returns the faults by call site.
func (b Buffer) Sites() map[string]int {
	sites := map[string]int{}
	for _, s := range b.CallSites {
		sites[s.Site] += s.Faults
	}
	return sites
}

// RequireExact requires a complete report with so many data-path faults on buffers of the kinds.
func (r *Report) RequireExact(faults int, kinds ...string) {
	r.T.Helper()
	r.RequireComplete(r.T)
	if got := r.Datapath(kinds...); got != faults || faults == 0 {
		r.T.Fatalf("%d faults on %s, and the workload counted %d; warnings: %q", got, kinds, faults, r.Warnings)
	}
}

// Count returns the number of buffers of a kind, those that were summed up included.
func (r *Report) Count(kind string) (buffers int) {
	for _, b := range r.Buffers {
		if b.Kind == kind {
			buffers += max(1, b.Folded)
		}
	}
	return buffers
}

// RequireCallSite requires that all the faults on the one send queue have a call site with this text.
func (r *Report) RequireCallSite(text string) {
	r.T.Helper()
	queues := r.OfKind("sq")
	if len(queues) != 1 || len(queues[0].Sites()) == 0 {
		r.T.Fatalf("want one send queue with call sites, got %+v", queues)
	}
	for site := range queues[0].Sites() {
		if !strings.Contains(site, text) {
			r.T.Errorf("the call site is %q, want %q", site, text)
		}
	}
}
