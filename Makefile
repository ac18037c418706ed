# Each target first installs what it needs and this machine lacks; see scripts/setup.

export PATH := $(shell . scripts/env && echo "$$PATH")
# GNU make before 4.4 looks a simple command up on the PATH that it started with.
GO := env go

.PHONY: build demo test test-quick test-wide test-arm64 lint generate bench dist clean

build:
	@scripts/setup build
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags=-E=qtrace/probes/internal/entry.start -o bin/qtrace ./cmd/qtrace

demo: build
	@scripts/as-root bin/qtrace verify lazy populate

# TESTFLAGS go to go test, as in: make test TESTFLAGS='-v -run HNS'
test:
	@scripts/setup test
	scripts/test full $(TESTFLAGS)

test-quick:
	@scripts/setup test-quick
	scripts/test quick $(TESTFLAGS)

test-wide:
	@scripts/setup test test-arm64
	scripts/test wide $(TESTFLAGS)

test-arm64:
	@scripts/setup test-arm64
	scripts/test arm64 $(TESTFLAGS)

lint:
	@scripts/setup lint
	scripts/lint

generate:
	@scripts/setup generate
	$(GO) generate ./probes/...

bench: build
	@scripts/setup bench
	$(GO) build -o bin/bench ./test/bench
	@scripts/as-root bin/bench $(BENCHFLAGS)

dist:
	@scripts/setup build
	scripts/dist

clean:
	rm -rf bin dist
