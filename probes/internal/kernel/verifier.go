package kernel

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
)

// withReason makes the verifier's refusal of a program say why. The message quotes
// the last line of the log, and Linux 7.3 follows the reason with a report that ends in a blank line.
func withReason(program string, err error) error {
	refusal, ok := errors.AsType[*ebpf.VerifierError](err)
	if !ok {
		return err
	}
	if report := slices.IndexFunc(refusal.Log, func(line string) bool { return strings.HasPrefix(line, "Verification failed:") }); report >= 0 {
		refusal.Log = slices.DeleteFunc(refusal.Log[:report], func(line string) bool { return line == "" })
	}
	return fmt.Errorf("program %s: %w", program, refusal)
}

// IsRejected reports whether the verifier has read a program and found fault with it. Its errno is that of a lack of rights.
func IsRejected(err error) bool {
	refusal, ok := errors.AsType[*ebpf.VerifierError](err)
	return ok && len(refusal.Log) > 0
}
