package main

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestNodesFlag(t *testing.T) {
	for arg, want := range map[string]struct {
		nodes    bool
		selector string
	}{"--nodes": {true, ""}, "--nodes=role=worker": {true, "role=worker"}, "--nodes=false": {}} {
		var h hostFlags
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		h.register(flags)
		if err := flags.Parse([]string{arg, "curl"}); err != nil || flags.NArg() != 1 || h.hosts.Nodes != want.nodes ||
			h.hosts.Selector != want.selector {
			t.Errorf("%s: nodes %v, selector %q, arguments %q, %v", arg, h.hosts.Nodes, h.hosts.Selector, flags.Args(), err)
		}
	}
}

func TestSelectorAfterASpaceIsExplained(t *testing.T) {
	root := newRootCommand()
	root.SetArgs([]string{"trace", "--nodes", "role=worker", "curl"})
	if err := root.Execute(); err == nil || !strings.Contains(err.Error(), "--nodes=role=worker") {
		t.Errorf("got %v", err)
	}
}

func TestHelpNamesWhatEachFlagTakes(t *testing.T) {
	for _, cmd := range newRootCommand().Commands() {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			placeholder, usage := pflag.UnquoteUsage(flag)
			switch {
			case flag.Value.Type() == "duration" && placeholder != "duration", flag.NoOptDefVal != "" && placeholder != "":
				t.Errorf("%s --%s takes %q", cmd.Name(), flag.Name, placeholder)
			case strings.HasSuffix(usage, "; "):
				t.Errorf("%s --%s does not say what it does", cmd.Name(), flag.Name)
			}
		})
	}
}
