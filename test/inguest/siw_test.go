package inguest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

func TestWideSoftIWARPWithTraffic(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{})
	module, err := g.Kernel.SoftIWARP()
	harness.Must(t, err)
	g.Workloads("reslog")
	g.Install(module)
	// On a link of its own, so that the connection manager cannot choose rxe0.
	g.Undo("rdma link delete siw0; ip link delete iwarp; rmmod siw")
	g.Run(`modprobe libcrc32c && insmod /run/bin/siw.ko && ip link add iwarp type dummy && ip addr add 198.51.100.1/24 dev iwarp &&
		ip link set iwarp up && rdma link add siw0 type siw netdev iwarp`)

	const rping = "rping -V -C 10 -a 198.51.100.1"
	server := g.Start("exec " + rping + " -s")
	g.Run(awaitCMListener)
	r, result := g.Trace("--fail-on error", harness.Sequence("LD_PRELOAD=/run/bin/reslog "+rping+" -v -c"))
	if r.RequireComplete(t); result.Status != 0 || strings.Count(result.Stdout, "ping data") != 10 || server.Wait().Status != 0 {
		t.Fatal(result)
	}
	objects := listedObjects(t, string(g.Read("resources")))
	harness.Equal(t, "objects", objects, reportedObjects(r))
	var kinds []string
	for _, b := range r.Buffers {
		kinds = append(kinds, fmt.Sprint(b.Device, " ", b.Kind, " ", b.Backing))
	}
	slices.Sort(kinds)
	harness.Equal(t, "buffers", slices.Concat([]string{"siw0 cq mapped"}, slices.Repeat([]string{"siw0 mr pinned"}, 4), []string{"siw0 rq mapped", "siw0 sq mapped"}), kinds)
	harness.Equal(t, "data-path faults on rings that the kernel maps whole", 0, r.Datapath("cq", "sq", "rq"))
}
