package findings

import (
	"slices"

	"qtrace/report"
)

// A Remedy is the text of a fix together with its id. Only [NewRemedy] makes
// one, so no fix lacks an id.
type Remedy struct {
	id   report.Remedy
	text string
}

var remedies []Remedy

// NewRemedy declares a remedy, in a package-level variable. A released id is
// kept for ever; the text may change.
func NewRemedy(id report.Remedy, text string) Remedy {
	remedies = append(remedies, Remedy{id, text})
	return Remedy{id, text}
}

// Remedies returns all that were declared.
func Remedies() []Remedy { return slices.Clone(remedies) }

// ID is the finding's "remedy".
func (r Remedy) ID() report.Remedy { return r.id }

// Text is the finding's "fix".
func (r Remedy) Text() string { return r.text }

// Worded returns the same remedy in words that fit one provider, version or process.
func (r Remedy) Worded(text string) Remedy { return Remedy{r.id, text} }
