package compat

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"qtrace/internal/need"
)

// The fields of a report, a comparison and the events are checked with their values, on the samples.

var indexInPath = regexp.MustCompile(`\.\d+\b`)

// fieldsOf returns the path and the type of each field of a JSON document, but for those below skip.
func fieldsOf(t *testing.T, document []byte, skip string) (fields []string) {
	for path, value := range parseLeaves(t, document) {
		typ := "number"
		switch value[0] {
		case '"':
			typ = "string"
		case 't', 'f':
			typ = "boolean"
		case 'n':
			typ = "null"
		}
		if path = indexInPath.ReplaceAllString(path, "[]"); skip == "" || !strings.HasPrefix(path, skip) {
			fields = append(fields, path+" "+typ)
		}
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}

func TestFieldsOfDoctor(t *testing.T) {
	checkList(t, "doctor.txt", fieldsOf(t, qtrace(t, "doctor", "--format", "json").stdout, "")) // it fails without root
}

func TestFieldsOfVerify(t *testing.T) {
	need.Root(t)
	result := qtrace(t, "verify", "--format", "json", "--depth", "256", "lazy", "fork", "custom", "dca") // other tests judge it
	checkList(t, "verify.txt", slices.DeleteFunc(fieldsOf(t, result.stdout, "scenarios[].report."), func(field string) bool {
		return strings.HasPrefix(field, "scenarios[].repeats[]") // only on a busy host
	}))
}

func TestFieldsOfLs(t *testing.T) {
	need.Root(t)
	checkList(t, "ls.txt", fieldsOf(t, output(t, "ls", "--format", "json", "-p", strconv.Itoa(startAnnouncer(t).Process.Pid)), ""))
}
