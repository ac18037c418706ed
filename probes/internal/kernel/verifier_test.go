package kernel

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

func TestARefusalQuotesTheVerifiersReason(t *testing.T) {
	const reason = "program of this type cannot use helper bpf_probe_read_kernel#113"
	for kernel, log := range map[string][]string{
		"6.12": {"0: (85) call", reason, "processed 1 insns"},
		"7.3":  {"0: (85) call", reason, "", "Verification failed: Policy", "", "Suggestion:", "  another helper", "", "processed 1 insns"},
	} {
		err := withReason("hook", fmt.Errorf("program hook: %w", &ebpf.VerifierError{Cause: unix.EINVAL, Log: log}))
		if !strings.Contains(err.Error(), reason) || !errors.Is(err, unix.EINVAL) {
			t.Errorf("Linux %s: %v", kernel, err)
		}
	}
}
