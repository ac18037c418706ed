package inguest

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// rxeClients are real programs that run on soft-RoCE. The server is the same
// command without the address, unless it has one of its own.
var rxeClients = []struct {
	name, command, address, server string
	objects                        map[string]int
}{
	{"rc_pingpong", "ibv_rc_pingpong -d rxe0 -g 1 -n 100", "127.0.0.1", "", map[string]int{"cq": 1, "qp": 1, "mr": 1}},
	{"rc_pingpong_wr", "ibv_rc_pingpong -d rxe0 -g 1 -n 100 -N", "127.0.0.1", "", map[string]int{"cq": 1, "qp": 1, "mr": 1}},
	{"ud_pingpong", "ibv_ud_pingpong -d rxe0 -g 1 -n 100", "127.0.0.1", "", map[string]int{"cq": 1, "qp": 1, "mr": 1}},
	{"srq_pingpong", "ibv_srq_pingpong -d rxe0 -g 1 -n 100", "127.0.0.1", "", map[string]int{"cq": 1, "qp": 16, "srq": 1, "mr": 1}},
	{"write_bw", "ib_write_bw -d rxe0 -x 1 -F -q 8 -s 4096 -n 100", "127.0.0.1", "", map[string]int{"cq": 1, "qp": 8, "mr": 1}},
	{"rping", "rping -c -C 10 -a", "192.0.2.1", "rping -s -C 10 -a 192.0.2.1", map[string]int{"cq": 1, "qp": 1, "mr": 4}},
	{"ucx", "ucx_perftest -t am_lat -x rc_verbs -d rxe0:1 -n 100 -w 10", "127.0.0.1", "", map[string]int{"cq": 3, "qp": 3, "srq": 1, "mr": 3}},
	// Most of these QPs probe for the inline size, so their number depends on the interfaces.
	{"libfabric", "fi_pingpong -p verbs -e msg -I 100 -S 64", "127.0.0.1", "", map[string]int{"cq": 6, "qp": 21, "mr": 1}},
}

// qpsOnLinux510 are the clients that `rdma res` shows with fewer QPs there.
var qpsOnLinux510 = map[string]int{"ucx": 2, "libfabric": 1}

// These wait for a server. They start few programs, as each takes emulator time from that server.
const (
	awaitTCPListener = `until grep -qs ':0000 0A ' /proc/net/tcp /proc/net/tcp6; do sleep 0.5; done`
	awaitCMListener  = `until rdma res show cm_id | grep -q 'LISTEN.* pid '; do sleep 0.5; done`
)

var resourceLine = regexp.MustCompile(`(?m)^(?:dev|link) ([^ /]+)\S* l?(cq|qp|srq|mr)n (\d+) .* pid (\d+) `)

// listedObjects reads the output of `rdma res show TYPE`.
func listedObjects(t *testing.T, text string) map[harness.RDMAObject]bool {
	t.Helper()
	objects := map[harness.RDMAObject]bool{}
	for _, m := range resourceLine.FindAllStringSubmatch(text, -1) {
		objects[harness.RDMAObject{PID: int(harness.ParseNumber(t, m[4])), Device: m[1], Object: m[2], Number: int(harness.ParseNumber(t, m[3]))}] = true
	}
	return objects
}

func reportedObjects(r *harness.Report) map[harness.RDMAObject]bool {
	objects := map[harness.RDMAObject]bool{}
	for _, b := range r.Buffers {
		objects[b.Owner()] = true
	}
	return objects
}

// unlistedType is "srq" where the kernel does not list SRQs, as before Linux 5.13.
func unlistedType(g *harness.Guest) string {
	g.T.Helper()
	if g.Try("rdma res show srq").Stderr == "error: Invalid argument\n" {
		return "srq"
	}
	return ""
}

func lessType(objects map[harness.RDMAObject]bool, name string) map[harness.RDMAObject]bool {
	objects = maps.Clone(objects)
	maps.DeleteFunc(objects, func(object harness.RDMAObject, _ bool) bool { return object.Object == name })
	return objects
}

// removeStandin leaves rxe0 alone until the test ends, for libfabric tries every device.
func removeStandin(g *harness.Guest) {
	g.T.Helper()
	g.Run("rmmod standin")
	g.Undo("insmod /run/standin.ko")
}

// traceClients runs each client against its server, both under one qtrace, and checks the
// findings. It returns the clients' process ids. before goes ahead of each client.
func traceClients(g *harness.Guest, variables, before string) (r *harness.Report, pids []int) {
	t := g.T
	t.Helper()
	var script []string
	for _, client := range rxeClients {
		awaitListener := awaitTCPListener
		if client.name == "rping" {
			awaitListener = awaitCMListener
		}
		script = append(script, cmp.Or(client.server, client.command)+" & server=$!", awaitListener,
			before+client.command+" "+client.address+" & echo $! >>clients", "wait $!", "wait $server")
	}
	r, result := g.Trace("--fail-on error", variables+harness.Sequence(script...))
	if r.RequireComplete(t); result.Status != 0 {
		t.Fatal(result)
	}
	// UCX calls ibv_fork_init by itself.
	harness.Equal(t, "fork protection", harness.ForkProtection{InForce: true, Requested: variables != "", Needed: forkProtectionNeeded(g)}, r.ForkProtection)
	checkAlarmsAreKnown(t, r, variables)
	for word := range strings.FieldsSeq(string(g.Read("clients"))) {
		pids = append(pids, int(harness.ParseNumber(t, word)))
	}
	return r, pids
}

// checkAlarmsAreKnown requires each finding to be in knownWarnings. variables are those that the programs ran with.
func checkAlarmsAreKnown(t *testing.T, r *harness.Report, variables string) {
	t.Helper()
	for _, f := range slices.Concat(r.Findings, r.Slow) {
		if !slices.ContainsFunc(knownWarnings, func(known knownWarning) bool {
			return (known.program == "" || known.program == r.Process(f.PID).Comm) && known.rule == f.Rule && (variables != "" || !known.forkSafe) &&
				regexp.MustCompile(known.message).MatchString(f.Message)
		}) {
			t.Errorf("%s%s: %s: %s", variables, r.Process(f.PID).Comm, f.Rule, f.Message)
		}
	}
}

func TestRealClientsOnSoftRoCE(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux612, func(t *testing.T, g *harness.Guest) {
		g.Workloads("reslog")
		removeStandin(g)
		unlisted := unlistedType(g)
		r, pids := traceClients(g, "", "RESLOG_SKIP="+unlisted+" LD_PRELOAD=/run/bin/reslog ")
		found := reportedObjects(r)
		maps.DeleteFunc(found, func(object harness.RDMAObject, _ bool) bool { return !slices.Contains(pids, object.PID) })
		harness.Equal(t, "objects", listedObjects(t, string(g.Read("resources"))), lessType(found, unlisted))
		for i, client := range rxeClients {
			counts := map[string]int{}
			for object := range found {
				if object.PID == pids[i] {
					counts[object.Object]++
				}
			}
			want := maps.Clone(client.objects)
			if g.Kernel.Series == guest.Linux510 {
				want["qp"] = cmp.Or(qpsOnLinux510[client.name], want["qp"])
			}
			harness.Equal(t, "objects of "+client.name, want, counts)
		}
		if faults := r.Datapath("cq", "sq", "rq", "srq"); faults != 0 {
			t.Errorf("%d data-path faults on rings that the kernel maps whole", faults)
		}

		traceClients(g, forkSafe, "")
	})
}

func TestListOfAWaitingServerAgreesWithRun(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux61, func(t *testing.T, g *harness.Guest) {
		const pingpong = "ibv_srq_pingpong -d rxe0 -g 1 -n 100"
		server := g.StartTrace("", pingpong)
		g.Run(awaitTCPListener)
		want := listedObjects(t, g.Run("for type in cq qp srq mr; do rdma res show $type; done").Stdout)
		listed, _ := g.List("")
		listed.RequireComplete(t)
		harness.Equal(t, "objects", want, lessType(reportedObjects(listed), unlistedType(g)))

		g.Run(pingpong + " 127.0.0.1")
		traced, _ := server.Finish()
		traced.RequireComplete(t)
		names := func(r *harness.Report, live bool) (names []string) {
			for _, b := range r.Buffers {
				names = append(names, fmt.Sprintln(b.Ring(), b.Source, b.Pinned, b.Backing, b.Live == live))
			}
			slices.Sort(names)
			return names
		}
		harness.Equal(t, "buffers of ls, against run", names(traced, false), names(listed, true))
		if len(listed.OfKind("sq")) != 16 || len(listed.OfKind("rq")) != 0 {
			t.Errorf("want 16 QPs with only a send ring:\n%s", strings.Join(names(listed, true), ""))
		}
	})
}

// knownWarning is a true finding on one of the real clients.
type knownWarning struct {
	program, rule string
	message       string // a pattern
	forkSafe      bool   // it needs RDMAV_FORK_SAFE
	reason        string
}

var knownWarnings = []knownWarning{
	{
		"ibv_srq_pingpon", "datapath-fault", `\[stack\] .* first-touch faults? in poll_cq`, false,
		"its array of completions is on the stack, and has a slot for each of 500 receives, which only polling writes",
	},
	{"", "register-slow", "", false, "any of them may register megabytes of untouched memory, which takes 100 ms in the emulator"},
	{"mpiswap", "dontfork-spill", `registered in swap_messages.* other data`, false, "UCX turns fork protection on, and registers messages that come from malloc"},
	{"ibv_ud_pingpong", "dontfork-spill", "other data", true, "it registers a block from memalign whose size is no multiple of the page"},
	{"rping", "dontfork-spill", "other data", true, "it registers members of a struct, and blocks from malloc"},
	{"fi_pingpong", "create-failed", `^ibv_create_qp .*libfabric.* EINVAL`, false, "a note: libfabric finds the largest inline size by trying"},
	{"fi_pingpong", "dontfork-spill", "other data", true, "it registers a block that is smaller than a page"},
}
