package scenarios

import (
	"os"
	"strings"
	"testing"

	"synpath/internal/lab"
)

// A scenario is a network, a command to run in it, and what follows from the way that the network was built.
type scenario struct {
	name  string
	build func(*network)
	probe probe
	flags []string
	// outcome is that of every flow of the probe, if set.
	outcome string
	// causes must all be found. The plan must repair the network or, if there is none, the first cause's command.
	causes []cause
	// plan has words that the plan's commands must hold. If there are any, the report must have a plan.
	plan []string
	// closed are probes that must still fail after the plan, and alsoCured are further ones that must work.
	closed, alsoCured []probe
	// alsoTrue lists codes that may be reported too. Any other error or warning is a wrong diagnosis.
	alsoTrue []string
	// remains lists codes that may still be reported after the repair.
	remains []string
	// repair stands in where no command on a captured host can help, such as when a server must be started.
	repair func(*network)
	// noRepair marks a fault that no one command removes.
	noRepair bool
	// quick scenarios run in `make test` too. The others run only in `make test-all`.
	quick bool
	// recorded scenarios are kept by `make fixtures` as testdata/pcaps/lab-NAME.
	recorded bool
	// module names a kernel module that must be loaded. Few test machines have it, so the scenario may skip even in CI.
	module string
}

// A cause is a finding that synpath must report. Fields left empty are not checked.
type cause struct {
	code, host, owner string
	rule              []string // words of the rule's chain and text
	says              string   // words of the summary, the evidence or the fixes
}

// A probe is a command, and where it runs.
type probe struct{ host, pod, command string }

func curl(host, arguments string) probe {
	return probe{host: host, command: "curl -gsSf -o /dev/null -m 2.5 " + arguments}
}

func (p probe) in(pod string) probe {
	p.pod = pod
	return p
}

var allScenarios []scenario

// register adds scenarios to the tests. Any file may call it, as in: var _ = register([]scenario{...}).
func register(scenarios []scenario) bool {
	allScenarios = append(allScenarios, scenarios...)
	return true
}

func (s scenario) start(t *testing.T) *network {
	t.Helper()
	if !s.quick {
		lab.Long(t)
	}
	if _, err := os.Stat("/sys/module/" + s.module); s.module != "" && err != nil {
		t.Skipf("needs the kernel module %s", s.module)
	}
	n := newNetwork(t)
	s.build(n)
	n.workstation.SSH(n.captured...)
	return n
}

func (p probe) argv() []string { return strings.Fields(p.command) }
