// Vm runs one shell script in a test guest and exits with its status:
//
//	go run ./test/guest/cmd/vm -k 6.1 -w lap 'bin/qtrace run -- lap hns_0'
//
// The script starts in the current folder; what it writes there is lost with
// the guest, but files in $OUT are copied to the folder given with -o.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"qtrace/test/guest"
)

var (
	series    = pflag.StringP("kernel", "k", string(guest.Linux612), "kernel series: 5.10, 6.1, 6.12 or newest")
	args      = pflag.String("append", "", "more kernel arguments, such as preempt=full")
	workloads = pflag.StringSliceP("workload", "w", nil, "programs of test/workloads to build and put on the PATH")
	rdmaCore  = pflag.StringP("rdma-core", "r", "", "conda-forge's rdma-core version to put in LD_LIBRARY_PATH")
	out       = pflag.StringP("out", "o", "", "folder that receives what the script writes to $OUT")
	fetch     = pflag.Bool("fetch", false, "only fill the cache with what the tests need")
	clusters  = pflag.Bool("clusters", false, "with --fetch, also the kubelet, containerd and Slurm of the wide tests")
	timeout   = pflag.DurationP("timeout", "t", 10*time.Minute, "time that the script may take")
)

func main() {
	pflag.SetInterspersed(false)
	pflag.Parse()
	if *fetch {
		err := guest.FillCache()
		if *clusters {
			err = errors.Join(err, guest.FetchClusters())
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "vm:", err)
			os.Exit(1)
		}
		return
	}
	if pflag.NArg() == 0 {
		fmt.Fprintf(os.Stderr, "usage: vm [flags] 'SHELL SCRIPT'\n%s", pflag.CommandLine.FlagUsages())
		os.Exit(2)
	}
	status, err := run(strings.Join(pflag.Args(), " "))
	if err != nil {
		fmt.Fprintln(os.Stderr, "vm:", err)
		status = 125
	}
	os.Exit(status)
}

func run(script string) (status int, err error) {
	here, err := os.Getwd()
	if err != nil {
		return 0, err
	}
	if *rdmaCore != "" {
		lib, err := guest.RDMACore(*rdmaCore)
		if err != nil {
			return 0, err
		}
		script = "export LD_LIBRARY_PATH=" + guest.Quote(lib) + "; " + script
	}
	g, err := guest.Boot(guest.Config{Series: guest.Series(*series), KernelArgs: *args})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, g.Oops(), g.Close()) }()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	for _, name := range *workloads {
		program, err := guest.BuildWorkload(name, g.Dir)
		if err != nil {
			return 0, err
		}
		if err := g.Install(ctx, program); err != nil {
			return 0, err
		}
	}
	result, err := g.Run(ctx, "export OUT=$PWD/out; mkdir $OUT; cd "+guest.Quote(here)+"; "+script)
	if err != nil {
		return 0, err
	}
	fmt.Print(result.Stdout)
	fmt.Fprint(os.Stderr, result.Stderr)
	if *out != "" {
		if text, err := exec.Command("cp", "-rT", g.Dir+"/out", *out).CombinedOutput(); err != nil {
			return 0, fmt.Errorf("copy $OUT: %w: %s", err, text)
		}
	}
	return result.Status, nil
}
