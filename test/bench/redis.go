package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"qtrace/test/guest"
)

// Redis keeps its allocator, jemalloc, busy: values grow by 1,000 bytes at a time, and others are evicted to make room.
const (
	redisFlags = "--port 0 --unixsocket redis.sock --appendonly no --dir . --maxmemory 64mb --maxmemory-policy allkeys-random --loglevel warning"
	redisFull  = 100_000 // requests until it evicts
)

// redisLoad is the command that makes so many requests, in batches.
func redisLoad(requests, batch int) []string {
	return strings.Fields(fmt.Sprintf("redis-benchmark -s redis.sock -q -c 20 -r 20000 -n %d -P %d append key:__rand_int__ %s", requests, batch, strings.Repeat("x", 1000)))
}

// prepareRedis returns the command of a server in dir that has an announced ring.
func prepareRedis(dir string) ([]string, error) {
	// Debian's redis-tools has the server under this name, and starts no daemon.
	program, err := exec.LookPath("redis-check-rdb")
	if err != nil {
		return nil, err
	}
	server := filepath.Join(dir, "redis-server")
	library, err := guest.BuildWorkload("ringlib", dir)
	return append([]string{"env", "LD_PRELOAD=" + library, server, "--save", ""}, strings.Fields(redisFlags)...), errors.Join(err, os.Symlink(program, server))
}

func (b *bench) loadRedis(requests, batch int) (seconds float64, err error) {
	args := redisLoad(requests, batch)
	client := exec.Command(args[0], args[1:]...)
	client.Dir = b.dir
	began := time.Now()
	if out, err := client.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("redis-benchmark: %w\n%s", err, out)
	}
	return time.Since(began).Seconds(), nil
}

// loadTracedRedis is loadRedis with qtrace attached.
func (b *bench) loadTracedRedis(pid, requests, batch int) (seconds float64, err error) {
	a := &attachment{}
	defer a.close()
	if err := a.attach(b.qtrace, "-p", strconv.Itoa(pid)); err != nil {
		return 0, err
	}
	if seconds, err = b.loadRedis(requests, batch); err != nil {
		return 0, err
	}
	return seconds, a.finish()
}

// loadRedisOnFloor is loadRedis with empty programs on qtrace's hooks.
func (b *bench) loadRedisOnFloor(pid, requests, batch int) (seconds float64, err error) {
	h, err := attachFloor(floorEmpty)
	if err != nil {
		return 0, err
	}
	if err = h.coverProcess(pid); err == nil {
		seconds, err = b.loadRedis(requests, batch)
	}
	return seconds, errors.Join(err, h.close())
}

// service runs the same load on one server: alone, with qtrace and on the floor, in turn.
func (b *bench) service() (rows []row, err error) {
	args, err := prepareRedis(b.dir)
	if err != nil {
		return nil, err
	}
	server := exec.Command(args[0], args[1:]...)
	server.Dir = b.dir
	if err := server.Start(); err != nil {
		return nil, err
	}
	defer func() { _, _ = server.Process.Kill(), server.Wait() }() // it has nothing to say
	time.Sleep(time.Second)
	if _, err := b.loadRedis(10*redisFull, 32); err != nil {
		return nil, err
	}
	for _, load := range []struct{ requests, batch int }{{150_000, 32}, {40_000, 1}} {
		var rate, loss, least sample
		for round := range 2*b.rounds - 1 {
			var bare, traced, floored float64
			pid := server.Process.Pid
			turns := []func() error{
				func() (err error) { bare, err = b.loadRedis(load.requests, load.batch); return err },
				func() (err error) { traced, err = b.loadTracedRedis(pid, load.requests, load.batch); return err },
				func() (err error) { floored, err = b.loadRedisOnFloor(pid, load.requests, load.batch); return err },
			}
			for turn := range turns {
				if err := turns[(round+turn)%len(turns)](); err != nil {
					return nil, err
				}
			}
			rate, loss, least = append(rate, float64(load.requests)/bare), append(loss, 100*(1-bare/traced)), append(least, 100*(1-bare/floored))
		}
		r := atMost(fmt.Sprintf("Throughput that Redis loses of %.0f requests a second, in batches of %d", rate.median(), load.batch), loss, 1, "%", 1)
		r.floor = least.format(1, "%")
		rows = append(rows, r)
	}
	return rows, nil
}
