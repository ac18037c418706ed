package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"

	"github.com/spf13/pflag"

	"qtrace/cmd/qtrace/internal/metrics"
	"qtrace/trace"
)

const loopback = "127.0.0.1"

func serveCommand() command {
	return command{
		name:    "serve",
		usage:   "[--listen ADDRESS] [-p PID | --name NAME | --cgroup PATH | --pod POD | --job JOB] [flags]",
		summary: "Export Prometheus metrics",
		description: `Traces without end and serves Prometheus metrics at /metrics: faults by device,
kind, verb and cause, findings by rule, a histogram of stalls, and its own
losses. With no selection it follows every process that uses RDMA, as they come
and go.

--labels pod adds the labels namespace, pod and container, and --labels job adds
slurm_job and slurm_step, for up to 128 workloads at a time.

It listens on loopback unless --listen names another address. It has no TLS and
asks for no password.`,
		example: `sudo qtrace serve
sudo qtrace serve --cgroup /system.slice/store.service --listen :9747
sudo qtrace serve --labels pod
sudo qtrace serve --snapshots /var/lib/qtrace --trigger 2ms,error`,
		setUp: func(flags *pflag.FlagSet) action {
			var watch watchFlags
			address := flags.String("listen", loopback+":9747", "the `ADDRESS` to listen on; :9747 is every interface")
			var labels []metrics.Label
			flags.Var(namesValue[metrics.Label](&labels), "labels", "name workloads in the metrics with these `LABELS`: pod, job")
			watch.declare(flags)
			warm := declareWarm(flags)
			var snapshots snapshotFlags
			snapshots.declare(flags)
			return func(args []string) error {
				if err := watch.check(flags, args); err != nil {
					return err
				}
				if err := warm.apply(flags, &watch.probe.Options, &watch.scope); err != nil {
					return err
				}
				if err := snapshots.check(flags); err != nil {
					return err
				}
				return serve(&watch, &snapshots, *address, labels)
			}
		},
	}
}

func serve(watch *watchFlags, snapshots *snapshotFlags, address string, labels []metrics.Label) error {
	if _, err := strconv.Atoi(address); err == nil {
		address = net.JoinHostPort(loopback, address)
	}
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
		return usageErrorf("--listen: %q is not HOST:PORT, :PORT or PORT", address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	defer func() { _ = listener.Close() }()
	outputs.UseQueues()
	exporter := metrics.New(watch.scope, labels...)
	recorder, err := snapshots.open(watch.scope, &watch.probe.Options, exporter)
	if err != nil {
		return err
	}
	defer recorder.close()
	add := func(event trace.Event) {
		// The metrics count these, and only the log can say what they were.
		if notice, ok := event.(*trace.Notice); ok && (notice.Incomplete || notice.Warning) {
			say("qtrace: " + notice.Text)
		}
		exporter.Add(event)
	}
	return watch.run(recorder.before(add), func(ctx context.Context) error {
		server := exporter.Server()
		defer context.AfterFunc(ctx, func() { _ = server.Close() })() // Serve reports what matters
		say(fmt.Sprintf("tracing, and serving http://%s/metrics", listener.Addr()))
		sayIfAbsent(watch.target.Target)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
}
