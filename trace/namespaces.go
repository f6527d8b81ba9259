package trace

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/capture/stream"
	"synpath/correlate"
	"synpath/trace/fleet"
)

// namespaceDirs returns the folders of the pods and containers that a host has sent so far.
func namespaceDirs(h *fleet.Host) (dirs []string) {
	entries, _ := os.ReadDir(filepath.Join(h.Dir(), host.NamespacesDir)) // Most hosts have none.
	for _, entry := range entries {
		dirs = append(dirs, filepath.Join(h.Dir(), host.NamespacesDir, entry.Name()))
	}
	return dirs
}

// statesOf returns the saved states of a host's pods and containers, and then its own. That is the order in which a
// command's packets meet them.
func statesOf(h *capture.Host) (states []*host.State) {
	for _, ns := range h.Namespaces {
		states = append(states, ns.State)
	}
	return slices.DeleteFunc(append(states, h.State), func(state *host.State) bool { return state == nil })
}

const (
	// maxExits is by how many links a packet can leave a host on its way. More are a bridge's copies for all its ports.
	maxExits = 4
	// maxLookUps bounds the questions to a host's container runtime, for a command that scans ports or names.
	maxLookUps = 16
)

// touchedOn selects the pods and containers of a host that the command's flows touch, or were meant for.
func (p *pruner) touchedOn(h *fleet.Host) *stream.Inspect {
	request := &stream.Inspect{Addrs: slices.Collect(maps.Keys(p.addrs))}
	links, ports, names := map[string]bool{}, map[uint16]bool{}, map[string]bool{}
	connected := slices.ContainsFunc(p.attempts, func(a attempt) bool { return a.Answered && a.Remote.Port() != packet.DNSPort })
	for match := range p.own {
		flow := match.Flow
		addLinks(links, h.Name, flow.Hops)
		addLinks(links, h.Name, flow.ReplyHops)
		// A container may publish the port on another of the host's addresses.
		if flow.Outcome != correlate.OK && slices.Contains(h.Ready.Addrs, flow.Origin.Dst.Addr.IP()) {
			ports[flow.Origin.Dst.Port] = true
		}
		// A container of that name may be on another network, where the client's DNS does not know it.
		_, name, _ := strings.Cut(flow.Question, " ")
		if first := flow.Hops[0]; !connected && name != "" && first.Host.Name == h.Name && first.Namespace != nil {
			name, _, _ = strings.Cut(name, ".")
			names[name] = true
		}
	}
	request.Links = slices.Sorted(maps.Keys(links))
	request.Ports = slices.Sorted(maps.Keys(ports))[:min(len(ports), maxLookUps)]
	request.Names = slices.Sorted(maps.Keys(names))[:min(len(names), maxLookUps)]
	return request
}

// addLinks adds the links of a host's own namespace that a packet passed.
func addLinks(links map[string]bool, hostName string, hops []correlate.Hop) {
	var exits []string
	for _, hop := range hops {
		switch {
		case hop.Host.Name != hostName || hop.Namespace != nil:
		case hop.Dir == packet.Out:
			exits = append(exits, hop.Iface)
		default:
			links[hop.Iface] = true
		}
	}
	for _, iface := range exits {
		if len(exits) <= maxExits {
			links[iface] = true
		}
	}
}
