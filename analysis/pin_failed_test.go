package analysis

import (
	"strings"
	"syscall"
	"testing"

	"qtrace/trace"
)

// refuseIn has the limit refuse 1 MiB on hns_0, with some bytes in use.
func (s *stream) refuseIn(site string, object trace.Object, pinned uint64) *trace.Pin {
	return add(s, &trace.Pin{
		Range: at(heap, mib), Errno: syscall.ENOMEM, MemlockLimit: pinned + page, PinnedBytes: pinned,
		For: object, Device: "hns_0", UserNamespace: trace.No, Stack: in(site),
	})
}

func (s *stream) registerOn(device string, r trace.Range) {
	made := s.registerIn("share", r)
	made.Device, made.buffer.Device = device, device
}

func TestPinFailedNamesTheHolders(t *testing.T) {
	for _, c := range []struct {
		name    string
		write   func(s *stream)
		has     []string
		hasNone []string
	}{
		{"a leak", func(s *stream) {
			for i := range uint64(28) {
				s.registerIn("leaky_connect", at(ring+i*mib, mib/4))
			}
			s.unmake(s.registerIn("tidy", at(heap, 32*mib)))
			s.createIn("open_queue", trace.ObjectQP, mib)
			s.createIn("small", trace.ObjectCQ, page)
			s.refuseIn("innocent", trace.ObjectSRQ, 8*mib+page)
		}, []string{
			"for an SRQ on hns_0 in innocent", "in use, held: 7 MiB by 28 registrations from leaky_connect, 1 MiB by 1 QP from open_queue;", "or grant CAP_IPC_LOCK",
		}, []string{"tidy", "small", "adapter", "namespace"}},
		{"many holders, and pins of no object", func(s *stream) {
			s.foundMR(at(ring, 3*mib))
			for _, site := range []string{"a", "b", "c", "d"} {
				s.createIn(site, trace.ObjectCQ, mib)
			}
			s.refuseIn("innocent", trace.ObjectMR, 9*mib)
		}, []string{
			"3 MiB by 1 registration from before the trace, 1 MiB by 1 CQ from a, 1 MiB by 1 CQ from b, 2 MiB by other objects, 2 MiB by calls in progress or outside RDMA",
		}, nil},
		{"one range on each adapter", func(s *stream) {
			s.registerOn("mlx5_0", at(heap, mib))
			s.registerOn("mlx5_1", at(heap, mib))
			s.registerOn("mlx5_2", at(ring, mib))
			s.refuseIn("share", trace.ObjectMR, 3*mib)
		}, []string{"once for each adapter (hns_0, mlx5_0, mlx5_1), which adds 2 MiB", "UCX_NET_DEVICES"}, nil},
		{"one range twice on one adapter", func(s *stream) {
			s.registerOn("hns_0", at(heap, mib))
			s.registerOn("hns_0", at(heap, mib))
			s.refuseIn("share", trace.ObjectMR, 2*mib)
		}, []string{"2 MiB by 2 registrations from share"}, []string{"adapter"}},
		{"in a user namespace", func(s *stream) { s.refuseIn("open", trace.ObjectQP, 0).UserNamespace = trace.Yes },
			[]string{"for a QP", "user namespace"}, []string{"CAP_IPC_LOCK", "held"}},
		{"in a process that shares the memory", func(s *stream) {
			s.registerIn("first", at(ring, mib))
			s.fork(child).Origin = trace.OriginVfork
			s.refuseIn("second", trace.ObjectMR, mib)
		}, []string{"1 MiB by 1 registration from first"}, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newStream()
			c.write(s)
			got := findingsOf(s.report(t, Options{}), RulePinFailed)
			if len(got) != 1 {
				t.Fatalf("findings: %+v", got)
			}
			text := got[0].Message + "; fix: " + got[0].Fix
			contains(t, text, c.has...)
			for _, word := range c.hasNone {
				if strings.Contains(text, word) {
					t.Errorf("%q has %q", text, word)
				}
			}
		})
	}
}
