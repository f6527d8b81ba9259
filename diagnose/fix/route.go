package fix

import (
	"net/netip"

	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// Route sends what is for one address to a router, until the next boot. It has no command if the router is invalid.
func Route(ns *topology.Namespace, dst, router netip.Addr) finding.Fix {
	if !router.IsValid() {
		return finding.Fix{}
	}
	return finding.Run(ns, phrase.Command("%s route replace %s via %s", describe.IPCommand(dst), netfacts.Single(dst), router))
}

// DeleteRoute removes a route that discards packets.
func DeleteRoute(ns *topology.Namespace, route *host.Route) finding.Fix {
	return finding.Run(ns, phrase.Command("%s route del %s %s table %s", describe.IPCommand(route.Dst.Addr()), route.Type, route.Dst, route.Table))
}

// Symmetry advises sending a flow and its replies the same way.
func Symmetry(f *finding.Finding, t *forward.Trace) {
	f.AddAdvice("Route both directions between %s and %s through the same hosts, with a route or a policy rule on the side that strays.",
		t.Src.Addr, t.Server().Addr)
}

// MoveBridge advises another subnet for a network of containers or guests.
func MoveBridge(f *finding.Finding, bridge *host.Link) {
	f.AddAdvice("Move the network of %s to a range that nothing else uses (Docker: bip and default-address-pools).", bridge.Name)
}

// OverlayMTU advises how to give every link on a flow's way room for its packets.
func OverlayMTU(f *finding.Finding, t *forward.Trace) {
	if overhead := t.TunnelOverhead(); overhead > 0 {
		f.AddAdvice("Set the MTU of the pods or guests on the overlay to %d bytes less than the narrowest link between the nodes "+
			"carries, or raise that link's MTU.", overhead)
	} else {
		f.AddAdvice("Give every link on the path the same MTU, and let the ICMP errors through that say a packet is too big.")
	}
}
