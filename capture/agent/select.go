package agent

import (
	"strings"

	"synpath/capture/host"
)

// FlowFiles are the state files that have a line for each flow.
var FlowFiles = [...]string{host.ConntrackFile, host.IPVSConnsFile, host.DropsFile}

// Select returns the lines of one of the FlowFiles that are about the wanted flows. Any other file stays whole.
func Select(name string, content []byte, connection func(*host.Connection) bool, drop func(*host.Drop) bool) []byte {
	var wanted func(line string) bool
	switch name {
	case host.ConntrackFile:
		wanted = func(line string) bool { entry, ok := host.ParseConnection(line); return ok && connection(&entry) }
	case host.IPVSConnsFile:
		wanted = func(line string) bool {
			entry, ok := host.ParseIPVSConnection(line)
			return ok && connection(new(entry.AsConnection()))
		}
	case host.DropsFile:
		wanted = func(line string) bool { entry, ok := host.ParseDrop(line); return ok && drop(&entry) }
	default:
		return content
	}
	var kept []byte
	for line := range strings.Lines(string(content)) {
		if wanted(strings.TrimSpace(line)) {
			kept = append(kept, line...)
		}
	}
	return kept
}
