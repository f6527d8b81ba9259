package describe

import (
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/internal/phrase"
)

// Step says in a few words what a step of a visit does.
func Step(v *forward.Visit, step forward.Step) phrase.Text {
	switch step.Kind {
	case forward.Receive:
		if step.Iface == "" {
			return phrase.F("comes in")
		}
		return phrase.F("comes in by %s", step.Iface)
	case forward.Bridge:
		return phrase.F("crosses the bridge %s", step.Iface)
	case forward.Filter, forward.NAT:
		return ruleStep(step.Rule)
	case forward.Route:
		return routeStep(step.Route)
	case forward.Wrap:
		return phrase.F("goes into the tunnel %s", step.Iface)
	case forward.Unwrap:
		return phrase.F("comes out of the %s tunnel", Tunnel(v.Tunnel.Kind))
	case forward.Resolve:
		return phrase.F("waits for its next hop on %s", step.Iface)
	case forward.Deliver:
		return phrase.F("reaches the socket at %s", v.RoutedTo()[0])
	}
	switch tunnel := v.WireGuard(); {
	case tunnel != nil && tunnel.Peer != nil:
		return phrase.F("goes into WireGuard on %s, to the peer at %s", step.Iface, tunnel.Peer.Endpoint)
	case v.EntersVPN():
		return phrase.F("goes into an encrypted tunnel by %s", step.Iface)
	case step.Iface == "":
		return phrase.F("leaves")
	}
	return phrase.F("leaves by %s", step.Iface)
}

func ruleStep(e *firewall.Event) phrase.Text {
	var what phrase.Text
	switch e.Kind {
	case firewall.DNAT, firewall.Redirect:
		what = phrase.F("destination → %s", e.To)
	case firewall.SNAT, firewall.Masquerade:
		what = phrase.F("source → %s", e.To.Addr())
	case firewall.SetMark:
		what = phrase.F("mark → %#x", e.Packet.Mark)
	case firewall.SetZone:
		what = phrase.F("conntrack zone → %d", e.Packet.Zone.ID(e.Packet.IsReply))
	case firewall.Drop, firewall.Reject:
		return phrase.F("meets %q in %s/%s", e.Rule.Text(), e.Rule.Table, e.Rule.Chain)
	default:
		what = phrase.F("%s", phrase.Word(e.Kind.String()))
	}
	return phrase.F("%s, by %s/%s", what, e.Rule.Table, e.Rule.Chain)
}

func routeStep(d *routing.Decision) phrase.Text {
	switch {
	case d.Verdict == routing.Local:
		return phrase.F("is for this host")
	case d.Verdict != routing.Send || d.Route == nil:
		return phrase.F("is not routed: %s", d.Reason)
	case d.ByPolicy():
		return phrase.F("route %q, by the rule %q", d.Route, d.Rule)
	}
	return phrase.F("route %q", d.Route)
}
