package cause

import (
	"slices"

	"synpath/capture/cluster"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// untranslatedService finds a request that got past its node's NAT still addressed to a cluster IP. What becomes of it
// then is beside the point: such packets end at a guard rule or at the gateway, and neither is at fault.
func untranslatedService(t *forward.Trace) *finding.Candidate {
	node := nodeThatDidNotTranslate(t)
	if node == nil {
		return nil
	}
	dst := t.Server()
	service, names := t.ServiceAt(t.Proto, dst), t.ServiceNames(dst.Addr.IP())
	if front := service.Listed; front != nil && front.Service.EndpointsKnown && front.Backends("", dst.Addr.IP().Is6()) == nil {
		return nil // There is nothing to translate it to.
	}
	code := finding.ServicePort
	if service.Name != "" {
		code = finding.NodeNotProgrammed
	} else if names == nil && t.Proto != correlate.ICMPEcho {
		code = finding.Unexplained // The Service may be gone, or the range may cover another network.
	}
	var detail any = [2]any{t.Proto, dst}
	if code == finding.NodeNotProgrammed {
		detail = cluster.KubeProxy
	}
	return finding.New(code, finding.Error, node, detail, func(f *finding.Finding) {
		f.SetBrief("no rule translated it to a pod")
		switch {
		case t.Proto == correlate.ICMPEcho:
			f.Summarize("%s is a Service address, and those do not answer ping.", dst.Addr)
			f.AddAdvice("Test the Service on one of its ports instead.")
		case service.Name != "":
			f.Summarize("%s is %s, but no rule on %s translated it to a pod.", dst, describe.Service(service), node.Name)
			if service.Listed != nil {
				describe.Backends(f, service.Listed, dst.Addr.IP().Is6())
			}
			describe.Daemon(f, t.Network, node, cluster.KubeProxy)
		case names != nil:
			f.Summarize("Service %s has no port %s, so no rule translated the request to a pod.",
				names[0], describe.Port(dst.Port, t.Proto))
			describeServicePorts(f, t)
			f.AddCheck(nil, describe.Kubectl("get", topology.Service{Name: names[0]}),
				"Use one of the Service's ports, or add this one to it.")
		default:
			f.Summarize("%s is in the Service range, but no rule on %s translated it to a pod.", dst, node.Name)
			f.AddCheck(nil, phrase.F("kubectl get services -A"),
				"Check that a Service has this address and port, and that kube-proxy runs on that node.")
		}
		if t.End.Kind == forward.Filtered {
			describe.Stop(f, t)
		} else if t.End.Visit != nil {
			describe.LastSeen(f, t.End.Visit)
		}
	})
}

// describeServicePorts lists the ports that the Service does have.
func describeServicePorts(f *finding.Finding, t *forward.Trace) {
	dst := t.Server()
	for _, service := range t.Cluster.ServicesAt(dst.Addr.IP()) {
		var ports []phrase.Text
		for _, port := range service.Ports {
			ports = append(ports, describe.Port(port.Port, correlate.Proto(port.Proto)))
			isTarget := func(e cluster.Endpoint) bool { return e.PortName == port.Name && e.Addr.Port() == dst.Port }
			if port.Proto == uint8(t.Proto) && slices.ContainsFunc(service.Endpoints, isTarget) {
				f.AddEvidence("%d is the port of its pods. A client must use the Service's own port, %d.", dst.Port, port.Port)
			}
		}
		f.AddEvidence("Service %s has only %s.", service.String(), describe.List(ports))
	}
}

func nodeThatDidNotTranslate(t *forward.Trace) *topology.Namespace {
	end := &t.End
	// In these chains kube-proxy stops what it has not translated, in its nftables and IPVS modes.
	if end.Kind == forward.Filtered && (end.Rule.Rule.Chain == "cluster-ips-check" || end.Rule.Rule.Chain == "KUBE-IPVS-FILTER") {
		return end.Visit.Namespace
	}
	// The API lists the Service, and not the port. No rule can mend that, whichever one stops the packet.
	server := t.Server()
	lacksPort := t.Cluster.ServicesAt(server.Addr.IP()) != nil && t.ServiceAt(t.Proto, server).Name == ""
	if v := t.LastAddressedAtNode(); v != nil && lacksPort && t.IsClusterIP(server.Addr.IP()) {
		return v.Namespace
	}
	leftEvidence := t.Basis == forward.Predicted && end.Kind == forward.Undetermined && t.FirstOnHost().RunsKubeProxy()
	wentAstray := end.IsPlaceOnly() || end.HasNoRoute() || end.Kind == forward.Loop || leftEvidence
	if !wentAstray || !t.IsClusterIP(t.Server().Addr.IP()) {
		return nil
	}
	for _, v := range t.Request {
		if _, dst := v.Final(); v.IsNode() && dst == t.Server() && (v.Left != nil || v.HasRules() && v.LeavesUnseen()) {
			return v.Namespace
		}
	}
	return nil
}
