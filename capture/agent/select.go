package agent

import (
	"slices"
	"strings"

	"synpath/capture/host"
)

// FlowFiles are the state files that have a line for each flow.
var FlowFiles = [...]string{host.ConntrackFile, host.IPVSConnsFile, host.DropsFile}

// Select returns the lines of one of the FlowFiles that are about the wanted flows. Of a conntrack entry that was sent
// more than once, only the latest line stays. Any other file stays whole.
func Select(name string, content []byte, connection func(*host.Connection) bool, drop func(*host.Drop) bool) []byte {
	if !slices.Contains(FlowFiles[:], name) {
		return content
	}
	var kept []string
	position := map[host.Connection]int{}
	for line := range strings.Lines(string(content)) {
		switch text := strings.TrimSpace(line); name {
		case host.ConntrackFile:
			if entry, ok := host.ParseConnection(text); ok && connection(&entry) {
				if at, again := position[entry.Identity()]; again {
					kept[at] = ""
				}
				position[entry.Identity()], kept = len(kept), append(kept, line)
			}
		case host.IPVSConnsFile:
			if entry, ok := host.ParseIPVSConnection(text); ok && connection(new(entry.AsConnection())) {
				kept = append(kept, line)
			}
		case host.DropsFile:
			if entry, ok := host.ParseDrop(text); ok && drop(&entry) {
				kept = append(kept, line)
			}
		}
	}
	return []byte(strings.Join(kept, ""))
}
