package launch

import (
	"context"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"synpath/capture/probe"
	"synpath/capture/stream"
)

// runProbe takes the place of a command, on a thread that is in the command's namespaces.
func runProbe(
	ctx context.Context, command *stream.Command, user *syscall.Credential, output io.Writer, observer Observer,
) (stream.Exit, error) {
	namespace := announceNamespace(observer)
	exit, err := probe.Run(ctx, command, user, output, observer.Bound)
	exit.Namespace = namespace
	return exit, err
}

// isProgram reports whether the PATH in an environment has a program of that name.
func isProgram(name string, env []string) bool {
	for _, setting := range env {
		if path, ok := strings.CutPrefix(setting, "PATH="); ok && !strings.Contains(name, "/") {
			return slices.ContainsFunc(filepath.SplitList(path), func(dir string) bool {
				_, err := exec.LookPath(dir + "/" + name)
				return err == nil
			})
		}
	}
	return false
}
