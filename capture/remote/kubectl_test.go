package remote

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestKubectlIsFoundAsASubcommand(t *testing.T) {
	if exec.Command("/bin/sh", "-c", "PATH=; "+findKubectl+"; command -v $kubectl").Run() == nil {
		t.Skip("this machine has a kubectl in a well-known place")
	}
	for _, tool := range []string{"k3s", "k0s", "microk8s"} {
		dir := t.TempDir()
		if err := os.Symlink("/bin/echo", filepath.Join(dir, tool)); err != nil {
			t.Fatal(err)
		}
		cmd := exec.Command("/bin/sh", "-c", findKubectl+"; $kubectl version")
		cmd.Env = []string{"PATH=" + dir, "KUBECONFIG=own"}
		if output, err := cmd.Output(); err != nil || string(output) != "kubectl version\n" {
			t.Errorf("%s: got %q, %v", tool, output, err)
		}
	}
}
