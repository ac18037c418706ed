package code

import (
	"testing"

	"qtrace/probes/internal/image"
	"qtrace/trace"
)

func TestNamingMovesTheCallSiteOutOfLibraries(t *testing.T) {
	dirs, err := image.NewDebugDirs(nil)
	if err != nil {
		t.Fatal(err)
	}
	app := func(function string) trace.Frame { return trace.Frame{Function: function, File: "/bin/app"} }
	libc := trace.Frame{Function: "clone", File: "/lib/libc.so.6"}
	hostile := trace.Frame{File: "/bin/app", Address: 64, BuildID: "../../../etc/passwd"}
	for _, c := range []struct {
		stack trace.Stack
		want  int
	}{
		{trace.Stack{Frames: []trace.Frame{app("ibv_poll_cq"), app("ucp_worker_progress"), app("drain"), libc}}, 2},
		{trace.Stack{Frames: []trace.Frame{app("ibv_poll_cq"), app("ucp_worker_progress"), libc}}, 1},
		{trace.Stack{Frames: []trace.Frame{app("post"), app("main")}, Site: 1}, 1},
		{trace.Stack{Frames: []trace.Frame{hostile, libc}}, 0},
		{trace.Stack{Frames: []trace.Frame{libc}, Site: 7}, 7},
		{trace.Stack{Site: -1}, -1},
	} {
		if NewNamer(dirs).Name(&c.stack); c.stack.Site != c.want {
			t.Errorf("%v: the call site is frame %d, want %d", c.stack.Frames, c.stack.Site, c.want)
		}
	}
}
