package trace

import "testing"

func TestVia(t *testing.T) {
	const lib = "/usr/lib/x86_64-linux-gnu/"
	verbs, app := Frame{Function: "ibv_reg_mr_iova2", File: lib + "libibverbs.so.1.14.44.0"}, Frame{Function: "exchange", File: "/opt/app"}
	for want, between := range map[string][]Frame{
		"":          {{File: lib + "libc.so.6"}},
		"librdmacm": {{File: lib + "librdmacm.so.1.3.44.0"}},
		"MPI, UCX": {
			{File: lib + "ucx/libuct_ib.so.0.0.0"}, {File: lib + "libucs.so.0"}, {File: lib + "libucp.so.0"},
			{File: lib + "openmpi/lib/openmpi3/mca_pml_ucx.so"}, {File: lib + "libmpi.so.40.30.4"},
		},
		"MPI, libfabric, librdmacm": {{File: lib + "librdmacm.so.1"}, {File: "/opt/intel/prov/libverbs-1.12-fi.so"}, {File: "/opt/intel/libmpi.so.12"}},
		"UCX":                       {{Function: "uct_ib_reg_mr", File: "/opt/app"}, {Function: "ucp_mem_map", File: "/opt/app"}},
		"libfabric":                 {{File: lib + "libfabric.so.1"}, {Function: "fi_mr_reg", File: "/opt/app"}},
	} {
		// What calls the application back is not between it and the verb.
		frames := append(append([]Frame{verbs}, between...), app, Frame{File: lib + "libucc.so.1"})
		if got := (&Stack{Frames: frames, Site: len(between) + 1}).Via(); got != want {
			t.Errorf("%v came through %q, want %q", between, got, want)
		}
	}
	for _, stack := range []*Stack{nil, {}, {Frames: []Frame{app}, Site: 1}, {Frames: []Frame{{Function: "fi_ber", File: "/opt/libucx_app.so"}}}} {
		if got := stack.Via(); got != "" {
			t.Errorf("%v came through %q", stack, got)
		}
	}
}
