package harness

import "fmt"

// Warming is the part of a report that says what was warmed.
type Warming struct {
	DryRun     bool           `json:"dry_run"`
	Pages      int            `json:"pages"`
	AddedBytes int            `json:"added_bytes"`
	Left       map[string]int `json:"left"`
	// ByName has the pages that were warmed in each announced buffer that had any.
	ByName map[string]int `json:"-"`
}

// Warming returns nil for a report that is not marked as warmed.
func (r *Report) Warming() *Warming {
	var whole struct {
		Warming *Warming
		Buffers []struct {
			Name   string
			Warmed int
		}
	}
	if r.Decode(&whole); whole.Warming != nil {
		whole.Warming.ByName = map[string]int{}
		for _, b := range whole.Buffers {
			if b.Name != "" && b.Warmed > 0 {
				whole.Warming.ByName[b.Name] += b.Warmed
			}
		}
	}
	return whole.Warming
}

// Warm runs `qtrace warm FLAGS` on the processes, which must exit with the status.
func (m Machine) Warm(status int, flags string, pids ...int) *Warming {
	m.T.Helper()
	if len(pids) == 0 {
		m.T.Fatal("a test warms only its own processes")
	}
	for _, pid := range pids {
		flags += fmt.Sprint(" -p ", pid)
	}
	result := m.Start("qtrace warm --format json " + flags).Wait()
	if result.Status != status {
		m.T.Fatalf("qtrace warm %s: want status %d, got %s", flags, status, result)
	}
	return ParseReport(m.T, []byte(result.Stdout)).Warming()
}
