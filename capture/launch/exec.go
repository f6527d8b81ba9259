package launch

import (
	"path"
	"slices"
	"strings"
)

// Exec is a command line that has a daemon start a program in a container, as `docker exec` does. That program is no
// child of the command, so its system calls cannot be traced. Podman has no daemon, and needs no such help.
type Exec struct {
	Tool string // "docker", "nerdctl", "kubectl"...
	// Target names the container, the Compose service or the pod. It is "" if the command makes a new container.
	Target  string
	Compose bool
	// Options has the value of each option that takes one, by its name without dashes.
	Options map[string]string
}

// execTools gives, for each tool, the options before the target that take a value as a word of its own.
var execTools = map[string]string{
	"docker": dockerOptions, "docker-compose": dockerOptions, "nerdctl": dockerOptions,
	"ctr":     "a address n namespace exec-id cwd user fifo-dir log-uri timeout connect-timeout",
	"kubectl": kubectlOptions, "oc": kubectlOptions,
}

const (
	dockerOptions = "H host config c context l log-level tlscacert tlscert tlskey e env env-file u user w workdir detach-keys " +
		"a address n namespace f file p project-name project-directory profile index"
	kubectlOptions = "n namespace c container f filename context cluster user kubeconfig s server token as as-group as-uid " +
		"cache-dir certificate-authority client-certificate client-key tls-server-name request-timeout pod-running-timeout v"
)

// ParseExec returns nil unless the arguments, from the program's name on, are such a command line.
func ParseExec(args []string) *Exec {
	if len(args) == 0 || execTools[path.Base(args[0])] == "" {
		return nil
	}
	e := &Exec{Tool: path.Base(args[0]), Options: map[string]string{}}
	e.Compose = e.Tool == "docker-compose"
	takesValue := strings.Fields(execTools[e.Tool])
	var words []string
	for rest := args[1:]; len(rest) > 0 && rest[0] != "--" && (e.IsKubectl() || !namesTarget(words)); rest = rest[1:] {
		name, value, hasValue := strings.Cut(strings.TrimLeft(rest[0], "-"), "=")
		switch isShort := !strings.HasPrefix(rest[0], "--"); {
		case !strings.HasPrefix(rest[0], "-"):
			words = append(words, rest[0])
		case hasValue:
			e.Options[name] = value
		case slices.Contains(takesValue, name) && len(rest) > 1:
			e.Options[name], rest = rest[1], rest[1:]
		case isShort && len(name) > 1 && name[0] == 'n': // as in -nkube-system
			e.Options["n"] = name[1:]
		}
	}
	return e.withTarget(words)
}

func namesTarget(words []string) bool {
	at := slices.Index(words, "exec")
	return at >= 0 && at+1 < len(words)
}

func (e *Exec) withTarget(words []string) *Exec {
	if len(words) > 0 && slices.Contains([]string{"compose", "container", "task", "tasks", "t"}, words[0]) {
		e.Compose, words = words[0] == "compose", words[1:]
	}
	switch {
	case len(words) > 1 && words[0] == "exec":
		e.Target = words[1]
	case len(words) == 0 || words[0] != "run" || e.IsKubectl():
		return nil
	}
	return e
}

// IsKubectl reports whether the target is a pod, which may be on any host.
func (e *Exec) IsKubectl() bool { return e.Tool == "kubectl" || e.Tool == "oc" }
