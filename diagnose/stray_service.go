package diagnose

import (
	"slices"

	"synpath/capture"
	"synpath/correlate"
)

// clusterIPsCheck is the chain in which kube-proxy, in nftables mode, stops what it has not translated.
const clusterIPsCheck = "cluster-ips-check"

// strayed is the detail of a claim about a request that got past its node's NAT still addressed to a cluster IP.
type strayed struct {
	proto correlate.Proto
	dst   capture.Endpoint
}

// setStrayApart gives such a request a finding of its own, on that node. Strays all end at the gateway, which is not at
// fault, and each has its own reason.
func (s *story) setStrayApart() {
	if s.cause == nil || !s.isClusterIP(s.server().Addr.IP()) && !s.cause.byClusterIPsCheck() {
		return
	}
	if node := s.nodeThatLetItStray(); node != nil {
		s.cause.key, s.cause.perTarget = key{s.cause.code, node, strayed{s.proto(), s.server()}}, false
	}
}

// noteStrayService rewrites that finding. What becomes of the packet is beside the point: no rule took it to a pod.
func (s *story) noteStrayService(d *draft) {
	stray, ok := s.cause.detail.(strayed)
	if !ok {
		return
	}
	dst, node := stray.dst, s.cause.on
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

func (c *claim) byClusterIPsCheck() bool {
	at, ok := c.detail.(site)
	return ok && at.rule.Chain == clusterIPsCheck
}

func (s *story) nodeThatLetItStray() *machine {
	cause := s.cause
	if cause.byClusterIPsCheck() {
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
