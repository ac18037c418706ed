package report

import "testing"

func TestEveryRuleSaysWhatItNeeds(t *testing.T) {
	for _, rule := range rules {
		if _, stated := needs[rule.Name]; !stated {
			t.Errorf("%s is not in the table of needs", rule.Name)
		}
		for _, evidence := range rule.Needs() {
			if evidenceChecks[evidence].lacks == nil {
				t.Errorf("%s needs %q, which nothing checks", rule.Name, evidence)
			}
		}
	}
}
