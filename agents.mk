# The static agents. A build with the tag "agents" embeds them.
AGENT_DIR := capture/remote/agents
AGENT_ARCHS ?= amd64 arm64 arm
AGENTS := $(foreach arch,$(AGENT_ARCHS),$(AGENT_DIR)/linux-$(arch).gz)
AGENT_SOURCES := go.mod go.sum agents.mk $(shell find capture internal/netfacts internal/phrase cmd/synpath-agent -name '*.go' ! -name '*_test.go')

override TAGS += agents

.PHONY: agents clean-agents
agents: $(AGENTS)

# GOARM=6 runs on every Raspberry Pi.
$(AGENT_DIR)/linux-%.gz: $(AGENT_SOURCES)
	@mkdir -p $(AGENT_DIR)
	CGO_ENABLED=0 GOOS=linux GOARCH=$* GOAMD64=v1 GOARM=6 go build -trimpath -buildvcs=false -ldflags='-s -w' -o $@.$$$$ ./cmd/synpath-agent \
		&& gzip -9 -n $@.$$$$ && mv $@.$$$$.gz $@

clean-agents:
	rm -rf $(AGENT_DIR)
