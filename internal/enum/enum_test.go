package enum

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

func TestNamesOfALaterVersionSurviveJSON(t *testing.T) {
	names := New[uint8]("verb", "", "post")
	values := map[uint8]string{}
	for _, name := range []string{"post", "", "bind_mw", "7", "flush", "bind_mw"} {
		var value uint8
		if err := names.ParseJSON([]byte(strconv.Quote(name)), &value); err != nil || names.Name(value) != name {
			t.Errorf("%q came back as %q: %v", name, names.Name(value), err)
		}
		values[value] = name
		known := name == "post" || name == ""
		if names.Has(value) != known || (names.Parse([]byte(name), &value) == nil) != known {
			t.Errorf("Has or Parse is wrong about %q", name)
		}
	}
	if len(values) != 5 {
		t.Errorf("five names got the values %v", values)
	}
}

func TestJSONThatIsNoName(t *testing.T) {
	names, value := New[uint8]("verb", "", "post"), uint8(1)
	for _, data := range []string{`3`, `{}`, `"a\u001b[2J"`, `"<b>"`, `"256"`, `"` + strings.Repeat("x", 65) + `"`} {
		if err := names.ParseJSON([]byte(data), &value); err == nil {
			t.Errorf("%s was accepted", data)
		}
	}
	if err := names.ParseJSON([]byte("null"), &value); err != nil || value != 1 {
		t.Errorf("the value changed to %d: %v", value, err)
	}
	for i := range maxLater + 1 {
		if err := names.ParseJSON(fmt.Appendf(nil, `"v%d"`, i), &value); (err != nil) != (i == maxLater) {
			t.Fatalf("name %d: %v", i, err)
		}
	}
}
