package diagnose

import (
	"slices"

	"synpath/correlate"
)

// clusterIPsCheck is the chain in which kube-proxy, in nftables mode, stops what it has not translated.
const clusterIPsCheck = "cluster-ips-check"

// noteStrayService rewrites a finding about a request that got past its node's NAT still addressed to a cluster IP. What
// becomes of such a packet is beside the point: no rule took it to a pod.
func (s *story) noteStrayService(d *draft) {
	dst, node := s.server(), s.nodeThatLetItStray(d)
	if node == nil || !s.isClusterIP(dst.Addr.IP()) {
		return
	}
	d.Evidence = append([]string{d.Summary}, d.Evidence...)
	d.Fixes = nil
	known, names := s.serviceAt(s.proto(), dst), s.serviceNames(dst.Addr.IP())
	switch {
	case s.proto() == correlate.ICMPEcho:
		d.summarize("%s is a Service address, and those do not answer ping.", dst.Addr)
		d.advise("Test the Service on one of its ports instead.")
	case known.name != "":
		d.summarize("%s is %s, but no rule on %s translated it to a pod.", dst, known.title(), node.Name)
		d.prescribe(nil, kubeProxyLogs, "See that kube-proxy runs on that node and reaches the API server.")
	case len(names) > 0:
		d.summarize("Service %s has no port %d/%s, so no rule translated the request to a pod.", names[0], dst.Port, s.proto())
		d.prescribe(nil, service{name: names[0]}.kubectl("get"), "Use one of the Service's ports, or add this one to it.")
	default:
		d.summarize("%s is in the Service range, but no rule on %s translated it to a pod.", dst, node.Name)
		d.prescribe(nil, "kubectl get services -A", "See that a Service has this address and port, and that kube-proxy runs on that node.")
	}
}

func (s *story) nodeThatLetItStray(d *draft) *machine {
	cause := s.cause
	if d.Rule != nil && d.Rule.Owner == "kube-proxy" && d.Rule.Chain == clusterIPsCheck {
		return cause.on
	}
	if !cause.vague && cause.code != "no-route" && cause.code != "routing-loop" {
		return nil
	}
	if l := cause.leg; s.path == nil && l != nil && l.machine != s.start.machine && l.dst == s.start.dst && s.start.isNode() {
		return s.start.machine
	}
	legs := s.requestLegs()
	if i := slices.IndexFunc(legs, func(l *leg) bool { return l.isNode() && l.left != nil && l.left.Dst == s.server() }); i >= 0 {
		return legs[i].machine
	}
	return nil
}
