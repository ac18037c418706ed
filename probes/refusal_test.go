package probes

import (
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"qtrace/internal/need"
)

func TestOnlyARefusalWithoutAReasonIsPutDownToASecurityModule(t *testing.T) {
	need.Root(t)
	rejected := &ebpf.VerifierError{Cause: unix.EACCES, Log: []string{"R1 invalid mem access 'scalar'"}}
	if got := explain(rejected).Error(); !strings.Contains(got, "invalid mem access") || !strings.Contains(got, "verifier rejects") {
		t.Errorf("a program that the verifier rejects gives %q", got)
	}
	if got := explain(&ebpf.VerifierError{Cause: unix.EACCES}).Error(); !strings.Contains(got, "security module") {
		t.Errorf("a load that is forbidden gives %q", got)
	}
}
