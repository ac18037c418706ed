package saved

import (
	"encoding/json"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"qtrace/internal/tracetest"
)

func TestAReportOpensInEachEncoding(t *testing.T) {
	dir := t.TempDir()
	text, err := json.Marshal(mustLoad(t, Options{}, save(t, dir, "lap.qt", recording(t, tracetest.Lap{Name: "队列", Faults: 3}))))
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range append([]encoding.Encoding{unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)}, unicode.All...) {
		data, err := e.NewEncoder().Bytes(append([]byte("\r\n "), text...))
		if err != nil {
			t.Fatal(err)
		}
		if r := mustLoad(t, Options{}, save(t, dir, "lap.json", data)); r.DatapathFaults() != 3 || r.Processes[0].Comm != "队列" {
			t.Errorf("%v: %d faults of %+v", e, r.DatapathFaults(), r.Processes)
		}
	}
}
