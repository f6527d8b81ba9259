// Package remote reaches hosts through the user's own ssh, or a command like it, and starts the agent there as root.
package remote

import (
	"fmt"
	"os"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"synpath/capture"
	"synpath/capture/cluster"
)

// Localhost names this machine, which is reached without ssh.
const Localhost = "localhost"

// nodePrefix marks a node that is reached through a pod, as in `kubectl debug node/NAME`.
const nodePrefix = "node/"

// Target is a host to reach.
type Target struct {
	// Name is the host's name in the report, and of its folder.
	Name string
	// Address is what ssh is given, or what stands for {host}. It is "" for this machine.
	Address string
	// Optional means that no password is asked for: without the right to capture, the host only runs the command.
	Optional bool
	// InPod means that Address is a node, which is reached through a pod.
	InPod bool
}

// Local returns the target that is this machine.
func Local() Target {
	name, _ := os.Hostname()
	name, _, _ = strings.Cut(name, ".")
	if checkName(name) != nil {
		name = Localhost
	}
	return Target{Name: name}
}

// ParseTargets reads [NAME=][user@]host entries, and @file for a file of them. An entry given twice counts once.
func ParseTargets(entries []string) (targets []Target, err error) {
	if entries, err = expandFiles(entries); err != nil {
		return nil, err
	}
	byName := map[string]Target{}
	for _, entry := range entries {
		target, err := ParseTarget(entry)
		if err != nil {
			return nil, err
		}
		// Some file systems fold case, and each host needs a folder.
		switch other, taken := byName[strings.ToLower(target.Name)]; {
		case !taken:
			byName[strings.ToLower(target.Name)], targets = target, append(targets, target)
		case other != target:
			return nil, fmt.Errorf("two hosts are named %s: give one a name of its own, as in NAME=%s", target.Name,
				target.Address)
		}
	}
	return targets, nil
}

// ParseTarget reads [NAME=][user@]host, or node/NAME.
func ParseTarget(entry string) (Target, error) {
	if node, ok := strings.CutPrefix(entry, nodePrefix); ok {
		return Target{Name: node, Address: node, InPod: true}, checkName(node)
	}
	name, address, named := strings.Cut(entry, "=")
	if !named {
		address = entry
		name = strings.TrimPrefix(address[strings.LastIndex(address, "@")+1:], "ssh://")
		name = strings.NewReplacer("[", "", "]", "", "/", "-").Replace(name)
	}
	looksLikeFlag := strings.HasPrefix(address, "-") || strings.HasPrefix(entry, "-")
	if address == "" || looksLikeFlag || strings.HasSuffix(address, "@") || strings.ContainsFunc(address, notGraphic) {
		return Target{}, fmt.Errorf("%q is not a host: want host, user@host or NAME=user@host", entry)
	}
	if address == Localhost {
		if address = ""; !named {
			return Local(), nil
		}
	}
	return Target{Name: name, Address: address}, checkName(name)
}

func notGraphic(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }

func checkName(name string) error {
	if name == "" || name[0] == '.' || name == capture.RunFile || name == cluster.File ||
		strings.ContainsAny(name, `/\=`) || strings.ContainsFunc(name, notGraphic) {
		return fmt.Errorf("%q cannot name a host's folder: give another name, as in NAME=user@host", name)
	}
	return nil
}

// IsHostsFile reports whether an entry of --hosts names a file of hosts.
func IsHostsFile(entry string) bool { return strings.HasPrefix(strings.TrimSpace(entry), "@") }

func expandFiles(entries []string) (expanded []string, err error) {
	for entry := range strings.SplitSeq(strings.Join(entries, ","), ",") {
		path, isFile := strings.CutPrefix(strings.TrimSpace(entry), "@")
		if !isFile {
			expanded = append(expanded, splitEntries(entry)...)
			continue
		}
		content, err := os.ReadFile(path)
		if err == nil {
			content, _, err = transform.Bytes(textunicode.BOMOverride(transform.Nop), content)
		}
		if err != nil {
			return nil, fmt.Errorf("read the list of hosts: %w", err)
		}
		before := len(expanded)
		for line := range strings.Lines(string(content)) {
			line, _, _ = strings.Cut(line, "#")
			expanded = append(expanded, splitEntries(line)...)
		}
		if len(expanded) == before {
			return nil, fmt.Errorf("%s lists no hosts", path)
		}
	}
	return expanded, nil
}

func splitEntries(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}
