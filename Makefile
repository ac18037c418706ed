# Each target first installs what it needs and this machine lacks; see scripts/setup.

export PATH := $(shell . scripts/env && echo "$$PATH")
# GNU make before 4.4 looks a simple command up on the PATH that it started with.
GO := env go

.PHONY: build demo test test-arm64 lint generate bench dist clean

build:
	@scripts/setup build
	CGO_ENABLED=0 $(GO) build -trimpath -o bin/qtrace ./cmd/qtrace

demo: build
	@scripts/as-root bin/qtrace verify lazy populate

# TESTFLAGS go to go test, as in: make test TESTFLAGS='-v -run HNS'
# The longest package comes first, so that the others run beside it.
test:
	@scripts/setup test
	scripts/test $(TESTFLAGS) ./test/inguest ./test/onhost ./...
	CGO_ENABLED=1 $(GO) test -count=1 -race -short $(TESTFLAGS) ./alloc/...

test-arm64:
	@scripts/setup test-arm64
	$(GO) test -count=1 -timeout=30m -run=^TestWideARM64 $(TESTFLAGS) ./test/inguest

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
