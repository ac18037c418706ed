package workloads

import (
	"testing"

	"qtrace/trace"
)

func pods(names ...string) Choice { return Choice{Pods: names} }
func jobs(names ...string) Choice { return Choice{Jobs: names} }

func TestKeeps(t *testing.T) {
	w := trace.Workload{Namespace: "ml", Pod: "trainer", PodUID: "1b4e", Job: "812", Step: "0+1", ArrayTask: "810_3", SLUID: "sEKNKTV3WPV500"}
	for _, c := range []Choice{
		{}, pods("trainer"), pods("ml/trainer"), pods("1b4e"), pods("other", "trainer"), {[]string{"trainer"}, []string{"812"}},
		jobs("812"), jobs("812.0"), jobs("812.0+1"), jobs("810"), jobs("810_3.0"), jobs("sEKNKTV3WPV500"),
	} {
		if !c.Keeps(w) || len(c.Without(w).Names()) == len(c.Names()) && !c.IsEmpty() {
			t.Errorf("%v does not keep it", c)
		}
	}
	for _, c := range []Choice{
		pods("train"), pods("ml"), pods("web/trainer"), pods("ml/"), pods(""), {[]string{"trainer"}, []string{"5"}},
		jobs("81"), jobs("812.1"), jobs("812.0+2"), jobs("812."), jobs("810_4"), jobs(""),
	} {
		if c.Keeps(w) || c.Keeps(trace.Workload{}) || c.Without(w).IsEmpty() {
			t.Errorf("%v keeps it, or a process of no workload", c)
		}
	}
}

func TestCovers(t *testing.T) {
	for _, pair := range [][2]Choice{
		{{}, pods("a")}, {pods("a"), pods("ml/a")}, {pods("a", "b"), pods("b")}, {jobs("8"), jobs("8.0")}, {jobs("8"), jobs("8_1")},
		{pods("a"), {[]string{"a"}, []string{"8"}}},
	} {
		if wide, narrow := pair[0], pair[1]; !wide.Covers(narrow) || narrow.Covers(wide) {
			t.Errorf("%v must cover %v, and not the reverse", wide, narrow)
		}
	}
	if jobs("8").Covers(jobs("81")) || pods("a").Covers(pods("ba")) {
		t.Error("a part of a name covers it")
	}
}
