// Package hosttest helps to test code that looks at the host that it runs on.
package hosttest

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/fstest"

	"synpath/capture/host"
	"synpath/internal/lab"
)

const insideVariable = "SYNPATH_TEST_INSIDE"

// Inside reports whether this process runs on a lab host. If not, it runs the test again on a new one, and the caller
// returns. Goroutines do not follow a thread into a namespace, so it takes a whole process.
func Inside(t *testing.T, tools ...string) bool {
	t.Helper()
	if os.Getenv(insideVariable) != "" {
		return true
	}
	h := lab.New(t, tools...).Workstation("host")
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	switch result := h.Run(insideVariable+"=1", self, "-test.v", "-test.run=^"+t.Name()+"$"); {
	case strings.Contains(result.Stdout, "--- SKIP"):
		lab.Unavailable(t, result.Stdout)
	case result.Status != 0 || !strings.Contains(result.Stdout, "--- PASS"):
		t.Error(result)
	}
	return false
}

// Sh runs a script that must succeed, and returns its output.
func Sh(t *testing.T, script string) []byte {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.Command("bash", "-ec", script)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s\n%v: %s", script, err, &complaints)
	}
	return output
}

// Reader returns a function that reads collected files, and fails the test on any notice.
func Reader(t *testing.T) func(files map[string][]byte, notices []string) *host.State {
	return func(files map[string][]byte, notices []string) *host.State {
		t.Helper()
		dir := fstest.MapFS{}
		for name, content := range files {
			if dir[name] = (&fstest.MapFile{Data: content}); !host.IsStateFile(name) {
				t.Errorf("%s is no state file", name)
			}
		}
		state, broken := host.Read(dir)
		if len(notices)+len(broken) > 0 {
			t.Fatal(notices, broken)
		}
		return state
	}
}
