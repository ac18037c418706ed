package forkcopy

import (
	"encoding/binary"
	"testing"

	"golang.org/x/sys/unix"
)

func TestCopyOnForkReply(t *testing.T) {
	reply := func(kind uint16, words ...uint16) []byte {
		data, err := binary.Append(nil, binary.NativeEndian, append([]uint16{0, 0, kind, 0, 0, 0, 0, 0}, words...))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	yes := reply(nldevSysGet, 5, 66, 1, 0, 5, nldevCopyOnFork, 0x0101, 0)
	if !saysCopyOnFork(yes) {
		t.Error("a yes was not understood")
	}
	for _, no := range [][]byte{
		nil, yes[:len(yes)-4],
		reply(nldevSysGet, 5, nldevCopyOnFork, 0, 0),
		reply(nldevSysGet, 0, 66, 1, 0),
		reply(nldevSysGet, 999, 66, 1, 0),
		reply(unix.NLMSG_ERROR, 5, nldevCopyOnFork, 0x0101, 0),
	} {
		if saysCopyOnFork(no) {
			t.Errorf("%x was taken for a yes", no)
		}
	}
}
