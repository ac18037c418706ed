// Package inguest holds the end-to-end tests that run in a QEMU guest: those that
// need an RDMA device, change the kernel or trace a whole host.
package inguest

import (
	"testing"

	"qtrace/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
