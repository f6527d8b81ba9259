GO ?= go
# libpcap gives --filter, and live capture off Linux. It is used where its headers exist.
TAGS ?= $(shell $(CC) -E -include pcap.h -x c /dev/null >/dev/null 2>&1 && echo libpcap)

.PHONY: build demo test test-all lint clean

build: agents
	$(GO) build -trimpath -tags '$(TAGS)' -o bin/synpath ./cmd/synpath

# Status 1 is the report's verdict: it found the fault.
demo: build
	bin/synpath analyze testdata/pcaps/virbr0-snat || [ $$? -eq 1 ]

# The quick tests, about three minutes on two cores. It leaves out those that call lab.Long.
test: agents
	$(GO) test -short -timeout 20m -tags '$(TAGS)' $(TESTFLAGS) ./...

# Every test, with the long live scenarios.
test-all: agents
	$(GO) test -timeout 40m -tags '$(TAGS)' $(TESTFLAGS) ./...

# Twice, since a build tag chooses between files.
lint: agents
	$(GO) vet ./...
	$(GO) vet -tags '$(TAGS) manual release' ./...
	golangci-lint run ./...
	golangci-lint run --build-tags '$(TAGS) manual release' ./...

clean: clean-agents
	rm -rf bin dist

include agents.mk bench.mk dist.mk
