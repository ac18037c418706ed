// Package onhost holds the end-to-end tests that run on this machine. They trace
// only their own processes.
package onhost

import (
	"testing"

	"qtrace/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
