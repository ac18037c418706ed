package kernel

import "testing"

func TestWhichKernelsPreempt(t *testing.T) {
	const dynamic = "#1 SMP PREEMPT_DYNAMIC Debian 6.12.122-1~deb12u1\n"
	for _, c := range []struct {
		models, commandLine, version string
		want                         bool
	}{
		{"none (voluntary) full \n", "preempt=full", dynamic, false},
		{"full (lazy) \n", "preempt=none", dynamic, true},
		{"", "quiet\n", dynamic, true},
		{"", "preempt=full preempt=none\n", dynamic, false},
		{"", "quiet -- preempt=none\n", dynamic, true},
		{"", "preempt=none\n", "#1 SMP PREEMPT_RT Debian\n", true},
		{"", "preempt=full\n", "#1 SMP Debian 5.10.262-1\n", false},
		{"", "", "", true},
	} {
		if got := preempts(c.models, c.commandLine, c.version); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
