package harness

import (
	"context"

	"qtrace/test/guest"
)

// GuestJob is a background command. It is killed when the test ends.
type GuestJob struct {
	*guest.Job
	guest *Guest
}

// Start starts a bash script. If that is one simple command, PID and Signal
// refer to the command itself.
func (g *Guest) Start(script string) GuestJob {
	// Collecting garbage less often shortens the start of qtrace, which is most of the emulator's work.
	j := g.Guest.Start("export GOGC=400 && cd " + guest.Quote(g.Dir) + " && " + script)
	g.T.Cleanup(func() {
		j.Kill()
		ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
		defer cancel()
		_, _ = j.Wait(ctx) // only so that the next test starts with an idle guest
	})
	return GuestJob{j, g}
}

// Await waits for text on standard output or error, and returns the output so far.
func (j GuestJob) Await(text string) guest.Result {
	j.guest.T.Helper()
	result, err := j.Job.Await(j.guest.context(), text)
	Must(j.guest.T, err)
	return result
}

// Wait waits for the job to end.
func (j GuestJob) Wait() guest.Result {
	j.guest.T.Helper()
	result, err := j.Job.Wait(j.guest.context())
	Must(j.guest.T, err)
	return result
}

// PID returns the job's process id in the guest.
func (j GuestJob) PID() int {
	j.guest.T.Helper()
	pid, err := j.Job.PID(j.guest.context())
	Must(j.guest.T, err)
	return pid
}
