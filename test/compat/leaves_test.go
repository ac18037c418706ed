package compat

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"testing"
)

// leaves is a JSON document as the JSON of each value by its path, such as
// "buffers.3.faults.setup". A list or an object of counts also has a leaf
// "length", so that a new entry shows where a new field does not.
type leaves map[string]string

// countsBy names the objects whose keys are data.
var countsBy = []string{"verbs", "causes"}

// parseLeaves takes one JSON document, or several, whose paths then start with their index.
func parseLeaves(t *testing.T, data []byte) leaves {
	t.Helper()
	var documents []any
	decoder := json.NewDecoder(bytes.NewReader(data))
	for decoder.UseNumber(); decoder.More(); {
		documents = append(documents, nil)
		must(t, decoder.Decode(&documents[len(documents)-1]))
	}
	l := leaves{}
	if len(documents) == 1 {
		l.add(t, "", "", documents[0])
	} else {
		l.add(t, "", "", documents)
	}
	return l
}

func (l leaves) add(t *testing.T, prefix, name string, value any) {
	inner := prefix + name + "."
	if name == "" && prefix == "" {
		inner = ""
	}
	switch value := value.(type) {
	case map[string]any:
		if slices.Contains(countsBy, name) {
			l[inner+"length"] = strconv.Itoa(len(value))
		}
		for key, member := range value {
			l.add(t, inner, key, member)
		}
	case []any:
		value = slices.DeleteFunc(value, func(element any) bool { return isFindingOfNewRule(t, element) })
		l[inner+"length"] = strconv.Itoa(len(value))
		for i, element := range value {
			l.add(t, inner, strconv.Itoa(i), element)
		}
	default:
		text, err := json.Marshal(value)
		must(t, err)
		l[prefix+name] = string(text)
	}
}

func isFindingOfNewRule(t *testing.T, value any) bool {
	object, _ := value.(map[string]any)
	rule, isFinding := object["rule"].(string)
	return isFinding && !slices.Contains(readList(t, "rules.txt"), rule)
}
