package cause

import (
	"slices"

	"synpath/capture/cluster"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// noEndpoints finds a node that has no backend for a Service, where the API was not read. It also finds a node that must keep
// the request, and has no backend of its own.
func noEndpoints(t *forward.Trace) *finding.Candidate {
	v, byRule := t.End.Visit, t.End.IsNoEndpointsRule()
	if !byRule && t.End.Kind != forward.NoBackend {
		return nil
	}
	service := t.ServiceAt(v.Proto, v.Dst)
	here, elsewhere := service.Backends(v.Node, v.Dst.Addr.IP().Is6())
	if service.Listed != nil && service.Listed.Service.EndpointsKnown {
		isLocal := service.Listed.Service.InternalLocal || service.Listed.Service.ExternalLocal
		if here > 0 || elsewhere == 0 || !isLocal {
			return nil // The API gives the reason, or else it disagrees with the node.
		}
	}
	code, explain := finding.NoEndpoints, describeNoEndpoints
	// kube-proxy rejects where there is no endpoint at all, and drops where there is none on this node.
	if byRule && t.End.Rule.Kind == firewall.Drop || !byRule && elsewhere > 0 {
		code, explain = finding.NoLocalEndpoint, describeNoLocalEndpoint
	}
	return finding.AtEnd(t, code, v.Dst, func(f *finding.Finding) {
		if byRule {
			describe.Stop(f, t)
		} else if describe.LastSeen(f, v); v.State.VirtualService(uint8(v.Proto), v.Dst.AddrPort()) != nil {
			f.AddEvidence("IPVS on %s has no backend for %s.", v.Name, v.Dst)
		}
		explain(f, v, service)
	})
}

func describeNoEndpoints(f *finding.Finding, v *forward.Visit, service topology.Service) {
	f.SetBrief("%s has no endpoints", describe.Service(service))
	f.Summarize("%s at %s has no ready endpoint, so %s turns the request away.", describe.Service(service), v.Dst, v.Name)
	if service.Name == "" { // IPVS knows no names.
		f.AddCheck(nil, phrase.F("kubectl get services -A -o wide"),
			"Find the Service, and check that its selector matches running pods that are ready.")
		return
	}
	f.AddCheck(nil, describe.Kubectl("describe", service),
		"Check that its selector matches running pods, and that they are ready.")
}

func describeNoLocalEndpoint(f *finding.Finding, v *forward.Visit, service topology.Service) {
	policy, addr := phrase.Word("externalTrafficPolicy"), v.Dst.Addr
	if service.Via == cluster.ViaClusterIP {
		policy = "internalTrafficPolicy"
	}
	f.SetBrief("no endpoint on this node")
	f.Summarize("%s has %s Local and no endpoint on %s, which drops the request to %s.",
		describe.Service(service), policy, v.Name, v.Dst)
	where := phrase.F("a node that runs one of its pods")
	if service.Listed != nil {
		var nodes []string
		for _, backend := range service.Listed.Backends("", addr.IP().Is6()) {
			nodes = append(nodes, backend.Node)
		}
		if slices.Sort(nodes); len(nodes) > 0 {
			where = phrase.Value(nodes[0])
			f.AddEvidence("Its endpoints are on %s.", describe.List(slices.Compact(nodes)))
		}
	}
	if slices.Contains(v.Trace.Answerers(addr), v.Namespace) && !v.Holds(addr.IP()) {
		f.AddEvidence("%s answered %s for %s, as a layer-2 load balancer does.", v.Name, describe.Resolution(addr), addr)
		f.AddAdvice("Have the load balancer announce %s from %s: check that its speaker runs there, "+
			"and that no node selector leaves it out.",
			addr, where)
	} else {
		f.AddAdvice("Send this traffic to %s, or run a pod of the Service on %s.", where, v.Name)
	}
	f.AddFix(fix.TrafficPolicy(service, policy, "Cluster"),
		"Or let every node pass it on. The pods may then see a node's address in place of the client's.")
}
