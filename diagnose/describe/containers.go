package describe

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/finding"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// Container names a pod or container by one of its addresses: "container db on network back".
func Container(ns *topology.Namespace, addr netip.Addr) phrase.Text {
	if network := ns.Inner.NetworkOf(addr); network != nil {
		return phrase.F("%s on network %s", ns.ShortName(), network.Name)
	}
	return ns.Name
}

// Networks names the networks of a container: "network back", "networks back and front".
func Networks(ns *topology.Namespace) phrase.Text {
	var names []string
	for _, network := range ns.Inner.Networks {
		names = append(names, network.Name)
	}
	if len(names) == 1 {
		return phrase.F("network %s", names[0])
	}
	return phrase.F("networks %s", List(names))
}

// Published returns a published port as `docker run -p` takes it.
func Published(port host.PublishedPort) phrase.Text {
	text := phrase.F("%d:%d", port.Host.Port(), port.Port)
	if !port.Host.Addr().IsUnspecified() {
		text = phrase.F("%s:%d", port.Host, port.Port)
	}
	if port.Proto == "udp" {
		return phrase.F("%s/udp", text)
	}
	return text
}

// dockerResolver is where Docker's own DNS listens in a container. Those sockets are no program's of the container.
var dockerResolver = netip.AddrFrom4([4]byte{127, 0, 0, 11})

// OwnListeners returns the sockets of a namespace's programs for one protocol, one for each port.
func OwnListeners(ns *topology.Namespace, proto correlate.Proto) (listeners []host.Listener) {
	for _, l := range ns.State.Listeners {
		hasPort := func(other host.Listener) bool { return other.Port == l.Port }
		if l.Proto == uint8(proto) && l.Addr != dockerResolver && !slices.ContainsFunc(listeners, hasPort) {
			listeners = append(listeners, l)
		}
	}
	slices.SortFunc(listeners, func(a, b host.Listener) int { return int(a.Port) - int(b.Port) })
	return listeners
}

// Listener names a socket: "port 80 (nginx)", "127.0.0.1:5432".
func Listener(l host.Listener) phrase.Text {
	text := phrase.F("port %d", l.Port)
	if l.Addr.IsValid() && !l.Addr.IsUnspecified() {
		text = phrase.Value(netip.AddrPortFrom(l.Addr, l.Port))
	}
	if l.Process != "" {
		return phrase.F("%s (%s)", text, l.Process)
	}
	return text
}

// OpenPorts says what does listen in a pod or container. A host has too many sockets for that to help.
func OpenPorts(f *finding.Finding, ns *topology.Namespace, proto correlate.Proto) {
	if ns.Inner == nil || ns.State.Listeners == nil {
		return
	}
	var open []phrase.Text
	for _, l := range OwnListeners(ns, proto) {
		open = append(open, Listener(l))
	}
	if open == nil {
		f.AddEvidence("No program in %s listens on any %s port.", ns.ShortName(), Proto(proto))
		return
	}
	f.AddEvidence("%s listens on %s.", ns.ShortName(), List(open))
}
