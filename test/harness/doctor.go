package harness

import (
	"encoding/json"
	"fmt"
	"strings"
)

// Doctor runs a command that ends in DoctorCommand, and returns a line for each check: its status, name, detail and remedy.
func (m Machine) Doctor(status int, command string) string {
	m.T.Helper()
	result := m.Start(command).Wait()
	var answer struct {
		Schema int
		OK     bool
		Checks []struct{ Name, Status, Detail, Remedy string }
	}
	if err := json.Unmarshal([]byte(result.Stdout), &answer); err != nil || result.Status != status || answer.OK != (status == 0) || answer.Schema != 1 {
		m.T.Fatalf("%s: want status %d, got %s", command, status, result)
	}
	var lines strings.Builder
	for _, c := range answer.Checks {
		if (c.Status == "ok") != (c.Remedy == "") {
			m.T.Errorf("a remedy belongs with each problem, and only there: %+v", c)
		}
		fmt.Fprintf(&lines, "%s %s: %s; %s\n", c.Status, c.Name, c.Detail, c.Remedy)
	}
	return lines.String()
}

// DoctorCommand is the command whose output Machine.Doctor reads.
const DoctorCommand = "qtrace doctor --format json"
