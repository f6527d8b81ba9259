package forward

import (
	"net/netip"
	"slices"
	"strings"

	"synpath/diagnose/firewall"
	"synpath/diagnose/topology"
)

// Backends returns where a node's IPVS table or NAT rules send the node's own requests for an address.
func Backends(node *topology.Namespace, proto uint8, dst netip.AddrPort) (backends []netip.AddrPort) {
	if virtual := node.State.VirtualService(proto, dst); virtual != nil {
		for _, backend := range virtual.Backends {
			if backend.Weight > 0 {
				backends = append(backends, backend.Addr)
			}
		}
		return backends
	}
	trip := firewall.Trip{Packet: firewall.Packet{Dst: dst, Proto: proto}, Entry: firewall.Sent, Network: routes{node}}
	for _, e := range node.Rules().Walk(trip).DstRewrites() {
		backends = append(backends, e.To)
	}
	return backends
}

// LastAddressedAtNode returns a failed request's first visit to a node on which it had its final destination, or nil.
func (t *Trace) LastAddressedAtNode() *Visit {
	failed := t.End.Failed() || t.Basis == Predicted && t.End.Kind == Undetermined
	if t.Cluster == nil || !failed || len(SeenOnly(t.Reply)) > 0 && !t.WasRefused() {
		return nil
	}
	for _, v := range t.Request {
		if _, dst := v.Final(); v.IsNode() && v.IsFirst() && (v.Dst == t.Server() || dst == t.Server()) {
			return v
		}
	}
	return nil
}

// IsNoEndpointsRule reports whether the packet ended on the rule that kube-proxy writes for a Service without a backend.
func (end *End) IsNoEndpointsRule() bool {
	saysSo := func(r *firewall.Rule) bool {
		text := r.Text()
		return strings.Contains(text, "has no ") && strings.Contains(text, "endpoints") || strings.Contains(text, "no-endpoint")
	}
	e := end.Rule
	return end.Kind == Filtered && e.Owner() == "kube-proxy" && (saysSo(e.Rule) || slices.ContainsFunc(e.Jumps, saysSo))
}
