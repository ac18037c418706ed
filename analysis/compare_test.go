package analysis

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"qtrace/trace"
)

// lap posts once to each page of an SQ, and once to a wrid array.
func lap(build string, pages uint64, populated bool) *stream {
	s := newStream()
	add(s, &trace.Library{Path: "/usr/lib/libhns-rdmav34.so", BuildID: build, Provider: true})
	sq := at(ring, pages*page)
	if populated {
		add(s, &trace.Populate{Range: sq, Call: trace.CallMmap, Faults: pages, Duration: time.Millisecond})
	}
	s.name(trace.KindSQ, sq).Backing = trace.BackingPlain
	s.name(trace.KindWRID, at(heap, page)).Backing = trace.BackingPlain
	for i := uint64(0); i < pages && !populated; i += 2 {
		s.post(ring + i*page)
	}
	s.post(heap)
	s.exit(0)
	return s
}

func TestCompare(t *testing.T) {
	before, after := lap("aa", 32, false).report(t, Options{}), lap("bb", 32, true).report(t, Options{})
	c := Compare(before, after)
	equal(t, "data path", c.Datapath, Change{Before: 17, After: 1})
	equal(t, "verbs", c.Verbs, []VerbChange{{Verb: trace.VerbPostSend, Change: Change{Before: 17, After: 1}}})
	equal(t, "the SQ", c.Kinds[0], KindChange{
		Kind:   trace.KindSQ,
		Before: Totals{Buffers: 1, Bytes: 32 * page, PeakBytes: 32 * page, Faults: PhaseCounts{Datapath: 16}, Stall: 16 * time.Microsecond, ResidentBytes: 16 * page},
		After:  Totals{Buffers: 1, Bytes: 32 * page, PeakBytes: 32 * page, Faults: PhaseCounts{Populate: 32}, SetupTime: time.Millisecond, ResidentBytes: 32 * page},
		Moved:  16,
	})
	equal(t, "moved, warnings, regressions", []int{int(c.Total.Moved), len(c.Warnings), len(c.Regressions)}, []int{16, 0, 0})
	equal(t, "what remains", []string{c.Remaining[0].Buffer}, []string{"hns_0 qp 2 wrid"})
	if encoded := encode(t, c); bytes.Contains(encoded, []byte(":null")) {
		t.Errorf("the comparison has a null: %s", encoded)
	}

	reverse := Compare(after, before)
	equal(t, "regressions", reverse.Regressions, []string{
		"data-path faults on sq rose from 0 to 16", "data-path faults in post_send rose from 1 to 17",
	})
	lossy := lap("aa", 32, false)
	add(lossy, &trace.Loss{Faults: 1})
	gate, err := ParseComparisonGate("regression")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "verdicts", []Verdict{
		gate.CheckComparison(c).Verdict, gate.CheckComparison(reverse).Verdict,
		gate.CheckComparison(Compare(lossy.report(t, Options{}), after)).Verdict,
		gate.CheckComparison(Compare(before, newStream().report(t, Options{}))).Verdict,
	}, []Verdict{Passed, Failed, Inconclusive, Inconclusive})
}

func TestCompareWarns(t *testing.T) {
	rings := Options{Kinds: []trace.Kind{trace.KindSQ}}
	for want, pair := range map[string][2]*Report{
		"same provider build (libhns aa)":               {lap("aa", 8, false).report(t, Options{}), lap("aa", 8, true).report(t, Options{})},
		"different queues: 1 × sq of 32 KiB, then 1 of": {lap("aa", 8, false).report(t, Options{}), lap("bb", 4, true).report(t, Options{})},
		"BEFORE had no data-path faults":                {lap("aa", 8, true).report(t, rings), lap("bb", 8, true).report(t, rings)},
		"narrowed in different ways":                    {lap("aa", 8, false).report(t, Options{}), lap("bb", 8, true).report(t, rings)},
	} {
		warnings := Compare(pair[0], pair[1]).Warnings
		equal(t, want, len(warnings), 1)
		contains(t, strings.Join(warnings, "\n"), want)
	}
}

func inUTF16(order binary.AppendByteOrder, text string) (data []byte) {
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return data
}

func TestParseReportReadsItHoweverSaved(t *testing.T) {
	compact := encode(t, lap("1e5", 32, false).report(t, Options{}))
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(compact, &fields); err != nil {
		t.Fatal(err)
	}
	fields["added later"] = json.RawMessage(`{"a": [1.5]}`)
	sorted, err := json.MarshalIndent(fields, "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	windows := "\ufeff" + strings.ReplaceAll(string(sorted), "\n", "\r\n") + "\r\n"
	for name, data := range map[string][]byte{
		"as written":                compact,
		"sorted and indented":       sorted,
		"BOM and CRLF":              []byte(windows),
		"UTF-16":                    inUTF16(binary.LittleEndian, windows),
		"UTF-16, big-endian":        inUTF16(binary.BigEndian, windows),
		"UTF-16 without a mark":     inUTF16(binary.LittleEndian, string(compact)),
		"big-endian without a mark": inUTF16(binary.BigEndian, string(compact)),
		"UTF-16 and a lone newline": append(inUTF16(binary.LittleEndian, windows), '\n'),
		"two marks":                 []byte("\ufeff" + windows),
		"floats":                    []byte(strings.NewReplacer(`"schema":1`, `"schema":1.0`, `:16,`, `:1.6e+1,`).Replace(string(compact))),
		"null for empty":            bytes.ReplaceAll(bytes.ReplaceAll(compact, []byte("[]"), []byte("null")), []byte("{}"), []byte("null")),
	} {
		r, err := ParseReport(data)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		equal(t, name, string(encode(t, r)), string(compact))
	}
}

func TestParseReportRefuses(t *testing.T) {
	r := lap("aa", 2, false).report(t, Options{})
	good := string(encode(t, r))
	for want, text := range map[string]string{
		"cut short":                        good[:len(good)/2],
		"line 2":                           good + "\n" + good,
		"line 1":                           "pid,faults",
		`no "schema"`:                      `{"name": "package"}`,
		"not a qtrace report":              `[1]`,
		`"processes" and "buffers"`:        `{"schema": 1}`,
		"newer qtrace":                     `{"schema": 2}`,
		"qtrace diff":                      string(encode(t, Compare(r, r))),
		"qtrace verify":                    `{"schema": 1, "scenarios": []}`,
		"kind":                             strings.ReplaceAll(good, `"sq"`, `"<b>"`),
		"lost cannot be the JSON number -": strings.Replace(good, `"lost":0`, `"lost":-1`, 1),
		"lost cannot be the JSON string":   strings.Replace(good, `"lost":0`, `"lost":"0"`, 1),
	} {
		_, err := ParseReport([]byte(text))
		contains(t, fmt.Sprint(err), want)
	}
}

func TestCompareNeedsOnlyTheFixedFields(t *testing.T) {
	parse := func(faults int) *Report {
		r, err := ParseReport(fmt.Appendf(nil, `{"schema": 1, "complete": true, "processes": [],
			"buffers": [{"kind": "sq", "address": "0x1000", "bytes": 4096, "faults": {"datapath": %d}}]}`, faults))
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	c := Compare(parse(1), parse(2))
	equal(t, "data path", c.Datapath, Change{Before: 1, After: 2})
	equal(t, "regressions", len(c.Regressions), 1)
}

func FuzzParseReport(f *testing.F) {
	f.Add(encode(f, lap("aa", 2, false).report(f, Options{})))
	f.Add([]byte(`{"schema":1.0,"complete":true,"processes":[],"buffers":[{"bytes":1e3,"name":"\\\""}],"timeline":{"step_ns":-1,"buckets":[{},{"other":1}]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := ParseReport(data)
		if err != nil {
			return
		}
		var merger Merger
		merger.Add(r)
		merger.Add(r.Narrow([]trace.Kind{trace.KindSQ}))
		encode(t, Compare(r, merger.Report()))
	})
}
