package test

import (
	"encoding/json"
	"slices"
	"strconv"
	"testing"
)

// jsonReport is the JSON contract, spelt out apart from the product's own
// types so that a change to it fails a test.
type jsonReport struct {
	Schema        int            `json:"schema"`
	Complete      bool           `json:"complete"`
	Incomplete    []string       `json:"incomplete"`
	Lost          int            `json:"lost"`
	Warnings      []string       `json:"warnings"`
	CommandStatus int            `json:"command_status"`
	Processes     []jsonProcess  `json:"processes"`
	Buffers       []jsonBuffer   `json:"buffers"`
	OtherFaults   int            `json:"other_faults"`
	Verbs         map[string]int `json:"verbs"`
	Madvise       []struct {
		Advice string `json:"advice"`
		Calls  int    `json:"calls"`
		Failed int    `json:"failed"`
	} `json:"madvise"`
	Findings []jsonFinding `json:"findings"`

	// The rest is documented, but beyond the fixed contract.
	LostFaults     int            `json:"lost_faults"`
	ForkProtection jsonProtection `json:"fork_protection"`
	Crashes        []jsonCrash    `json:"crashes"`

	raw []byte // for other fields, and for failure messages
}

type jsonProcess struct {
	PID    int    `json:"pid"`
	Comm   string `json:"comm"`
	Faults int    `json:"faults"`

	Parent      int `json:"parent"`
	PinnedBytes int `json:"pinned_bytes"`
}

type jsonProtection struct {
	InForce   bool   `json:"in_force"`
	Requested bool   `json:"requested"`
	Needed    string `json:"needed"`
}

type jsonCrash struct {
	Parent   int    `json:"parent"`
	Signal   string `json:"signal"`
	Address  string `json:"address"`
	Handled  bool   `json:"handled"`
	CallSite string `json:"call_site"`
	RDMA     bool   `json:"rdma"`
	Range    string `json:"range"`
}

type jsonBuffer struct {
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
	Residency jsonResidency `json:"residency"`
	Folded    int           `json:"folded"`
}

type jsonResidency struct {
	Resident int `json:"resident"`
	Cold     int `json:"cold"`
	Huge     int `json:"huge"`
	Node     int `json:"node"`
}

type jsonFinding struct {
	Rule     string `json:"rule"`
	Severity string `json:"severity"`
	Message  string `json:"message"`
	Fix      string `json:"fix"`

	PID      int    `json:"pid"`
	Buffer   string `json:"buffer"`
	CallSite string `json:"call_site"`
}

// parseReport decodes a report and checks what the contract says of every one.
func parseReport(t testing.TB, data []byte) *jsonReport {
	t.Helper()
	r := &jsonReport{raw: data}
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
	placed := r.OtherFaults
	for _, b := range r.Buffers {
		placed += b.Faults.Setup + b.Faults.Datapath
		if b.Verbs == nil || b.Causes == nil || b.start() == 0 && b.Folded == 0 && b.Backing != "device" {
			t.Errorf("buffer lacks its verbs, causes or address: %+v", b)
		}
	}
	if placed != r.faults() {
		t.Errorf("processes took %d faults, but buffers and other_faults add up to %d", r.faults(), placed)
	}
	return r
}

// faults is the total of all processes.
func (r *jsonReport) faults() (sum int) {
	for _, p := range r.Processes {
		sum += p.Faults
	}
	return sum
}

// process returns the zero value for one that the report lacks.
func (r *jsonReport) process(pid int) jsonProcess {
	if i := slices.IndexFunc(r.Processes, func(p jsonProcess) bool { return p.PID == pid }); i >= 0 {
		return r.Processes[i]
	}
	return jsonProcess{}
}

// ofKind returns the buffers of the given kinds.
func (r *jsonReport) ofKind(kinds ...string) []jsonBuffer {
	return slices.DeleteFunc(slices.Clone(r.Buffers), func(b jsonBuffer) bool { return !slices.Contains(kinds, b.Kind) })
}

// datapath sums the data-path faults on buffers of the given kinds.
func (r *jsonReport) datapath(kinds ...string) (sum int) {
	for _, b := range r.ofKind(kinds...) {
		sum += b.Faults.Datapath
	}
	return sum
}

// ofRule returns the findings of one rule.
func (r *jsonReport) ofRule(rule string) []jsonFinding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f jsonFinding) bool { return f.Rule != rule })
}

// requireComplete ends the test unless the report says that it saw everything.
func (r *jsonReport) requireComplete(t testing.TB) {
	t.Helper()
	if !r.Complete {
		t.Fatalf("the report is incomplete: %q", r.Incomplete)
	}
}

// start is the buffer's address, or 0 if that is malformed.
func (b jsonBuffer) start() uint64 {
	address, _ := strconv.ParseUint(b.Address, 0, 64)
	return address
}
