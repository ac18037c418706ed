package capture

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// answer is what the machine said to a question, up to a position in the records.
type answer struct {
	Until int
	Value json.RawMessage
}

func encode[T any](value T) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("capture: %T cannot be stored: %v", value, err))
	}
	return text
}

// ask calls live and stores its result or, in a replay, returns the result stored for that
// point of the run. A question that the captured run never asked gets the zero value.
func ask[T any](m *Machine, question string, live func() T) (value T) {
	answers := m.Answers[question]
	if m.live == nil {
		for i, a := range answers {
			if a.Until >= m.position || i == len(answers)-1 {
				if err := json.Unmarshal(a.Value, &value); err != nil {
					panic(fmt.Sprintf("capture: the answer to %s has changed its type; capture again: %v", question, err))
				}
				break
			}
		}
		return value
	}
	value = live()
	switch text, last := encode(value), len(answers)-1; {
	case last >= 0 && bytes.Equal(answers[last].Value, text):
		answers[last].Until = m.position
	case last < 0 || answers[last].Until < m.position:
		m.Answers[question] = append(answers, answer{m.position, text})
	}
	return value
}

type pair[A, B any] struct {
	First  A
	Second B
}

// ask2 is ask for two results.
func ask2[A, B any](m *Machine, question string, live func() (A, B)) (A, B) {
	both := ask(m, question, func() (both pair[A, B]) { both.First, both.Second = live(); return both })
	return both.First, both.Second
}

// askOrFail is ask for a result and an error, of which only the text is kept.
func askOrFail[T any](m *Machine, question string, live func() (T, error)) (T, error) {
	value, failure := ask2(m, question, func() (T, string) {
		value, err := live()
		if err != nil {
			return value, err.Error()
		}
		return value, ""
	})
	if failure != "" {
		return value, errors.New(failure)
	}
	return value, nil
}
