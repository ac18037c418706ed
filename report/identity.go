package report

import (
	"fmt"
	"strconv"
	"strings"

	"qtrace/trace"
)

// Identity says which buffer is meant.
type Identity struct {
	PID     int          `json:"pid"`
	Kind    trace.Kind   `json:"kind"`
	Object  trace.Object `json:"object"`
	Number  uint32       `json:"number"`
	Device  string       `json:"device"`
	Name    string       `json:"name"`
	Address Address      `json:"address"`
	Bytes   uint64       `json:"bytes"`
	Source  trace.Source `json:"source"`
	Role    Role         `json:"role,omitempty"`
}

// Role tells the wrid arrays of one QP apart. Other buffers have none.
type Role string

// The roles.
const (
	RoleSend          Role = "send"
	RoleReceive       Role = "recv"
	RoleSendHeads     Role = "send-head"       // mlx5's wqe_head
	RoleSendData      Role = "send-data"       // mlx5's wr_data
	RoleInlineEntries Role = "recv-inline"     // hns's entry for each inline receive
	RoleInlineLists   Role = "recv-inline-sge" // and their scatter lists
)

// String gives the name that reports use, such as `hns_0 qp 17 sq`,
// `rxe0 mr 4660` or `cq "events"`.
func (id Identity) String() string {
	var words []string
	if id.Device != "" {
		words = append(words, id.Device)
	}
	numbered := id.Object != trace.ObjectNone && id.Object != trace.ObjectContext && (id.Number != 0 || id.Device != "")
	if numbered {
		words = append(words, id.Object.String(), strconv.FormatUint(uint64(id.Number), 10))
	}
	if id.Role != "" {
		words = append(words, string(id.Role))
	}
	if !numbered || id.Object.String() != id.Kind.String() {
		words = append(words, id.Kind.String())
	}
	if id.Name != "" {
		words = append(words, strconv.Quote(id.Name))
	}
	return strings.Join(words, " ")
}

// Address is a user address. Its text is hexadecimal, as JSON numbers lose
// precision in most readers.
type Address uint64

func (a Address) String() string { return "0x" + strconv.FormatUint(uint64(a), 16) }

// MarshalText returns the address in hexadecimal, after 0x.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText accepts what MarshalText returns.
func (a *Address) UnmarshalText(text []byte) error {
	digits, ok := strings.CutPrefix(string(text), "0x")
	value, err := strconv.ParseUint(digits, 16, 64)
	if !ok || err != nil {
		return fmt.Errorf("address %q is not hexadecimal after 0x", text)
	}
	*a = Address(value)
	return nil
}
