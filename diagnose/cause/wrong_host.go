package cause

import (
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
)

// sentToWrongHost finds a request that a host does not forward, and would only hand back to its sender if it did. Letting
// the host forward it would cure nothing.
func sentToWrongHost(t *forward.Trace) *finding.Candidate {
	end, v := &t.End, t.End.Visit
	isNotForwarded := end.DroppedBy(routing.ForwardingOff) || end.Kind == forward.Filtered && end.Rule.Hook == firewall.Forward
	if !isNotForwarded || !v.IsFirst() || v.Entry != firewall.Received {
		return nil
	}
	if to := v.RoutedTo(); len(to) != 1 || to[0] != v.Dst.AddrPort() {
		return nil // NAT may well send a packet back the way that it came.
	}
	ways := v.Router().Lookup(v.RoutingPacket(v.Dst.AddrPort())).Hops
	if len(ways) != 1 || !ways[0].Gateway.IsValid() || ways[0].Iface != v.InIface() || ways[0].Gateway != v.HandedOverBy() {
		return nil
	}
	return finding.AtEnd(t, finding.RoutingLoop, v.Dst.Addr, func(f *finding.Finding) {
		sender := describe.IP(t.Network, ways[0].Gateway)
		f.SetBrief("%s is not here, and is routed back", v.Dst.Addr)
		f.Summarize("%s sends %s to %s, which does not have %s and routes it back to the sender.",
			sender, describe.Packet(v), v.Name, v.Dst.Addr)
		describe.LastSeen(f, v)
		f.AddEvidence("%s drops the packet because it may not forward it. If it did forward it, the packet would only go round.",
			v.Name)
		f.AddAdvice("Correct the route to %s on %s. If the address belongs on or behind %s, add it or its route there.",
			v.Dst.Addr, sender, v.Name)
	})
}
