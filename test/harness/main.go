package harness

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

// BinDir holds what this process has built. Every user may read it, for tests
// that drop root.
var BinDir string

// Main is the TestMain of a package directly below test/. It runs the tests with
// test/ as the working folder, and leaves out those named TestWide unless -run asks for them.
func Main(m *testing.M) {
	flag.Parse()
	status, err := 1, prepare()
	if err == nil {
		status = m.Run()
	}
	if err = errors.Join(err, closeGuests(), os.RemoveAll(BinDir)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func prepare() (err error) {
	if BinDir, err = os.MkdirTemp("", "qtrace-test-"); err != nil {
		return err
	}
	skip := flag.Lookup("test.skip").Value.String()
	if !strings.Contains(flag.Lookup("test.run").Value.String(), "Wide") {
		skip = strings.TrimSuffix("^TestWide|"+skip, "|")
	}
	return errors.Join(os.Chmod(BinDir, 0o755), os.Chdir(".."), flag.Set("test.skip", skip),
		flag.Set("test.parallel", "1000")) // a test that waits for its turn in a guest counts as running
}
