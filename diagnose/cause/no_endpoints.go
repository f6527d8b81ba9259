package cause

import (
	"maps"
	"slices"
	"strings"

	"synpath/capture/cluster"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// noEndpoints finds a Service that has no backend, or none on the node that must keep the request.
func noEndpoints(t *forward.Trace) *finding.Candidate {
	v, byRule := t.End.Visit, t.End.Kind == forward.Filtered && isNoEndpointsRule(t.End.Rule)
	if !byRule && t.End.Kind != forward.NoBackend {
		return nil
	}
	service := t.ServiceAt(v.Proto, v.Dst)
	_, elsewhere := service.Backends(v.Node, v.Dst.Addr.IP().Is6())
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

func isNoEndpointsRule(e *firewall.Event) bool {
	saysSo := func(r *firewall.Rule) bool {
		text := r.Text()
		return strings.Contains(text, "has no ") && strings.Contains(text, "endpoints") || strings.Contains(text, "no-endpoint")
	}
	return e.Owner() == "kube-proxy" && (saysSo(e.Rule) || slices.ContainsFunc(e.Jumps, saysSo))
}

func describeNoEndpoints(f *finding.Finding, v *forward.Visit, service topology.Service) {
	f.SetBrief("%s has no endpoints", describe.Service(service))
	f.Summarize("%s at %s has no ready endpoint, so %s turns the request away.", describe.Service(service), v.Dst, v.Name)
	if service.Name == "" { // IPVS knows no names.
		f.AddCheck(nil, phrase.F("kubectl get services -A -o wide"),
			"Find the Service, and check that its selector matches running pods that are ready.")
		return
	}
	if service.Listed == nil || !service.Listed.Service.EndpointsKnown {
		f.AddCheck(nil, describe.Kubectl("describe", service),
			"Check that its selector matches running pods, and that they are ready.")
		return
	}
	listed := service.Listed.Service
	switch ready := len(service.Listed.Backends("", v.Dst.Addr.IP().Is6())); {
	case ready > 0:
		f.AddEvidence("The cluster lists %s for it, so kube-proxy on %s is behind, or they became ready since.",
			describe.Count(ready, "ready endpoint"), v.Name)
		f.AddCheck(nil, describe.KubeProxyLogs, "Check that kube-proxy reaches the API server.")
		return
	case len(listed.Endpoints) > 0:
		f.AddEvidence("The cluster lists %s for it, and none is ready for this port.",
			describe.Count(len(listed.Endpoints), "endpoint"))
	default:
		f.AddEvidence("The cluster lists no endpoint for it.")
	}
	if len(listed.Selector) == 0 {
		f.AddAdvice("It has no selector: give it one, or create its EndpointSlice yourself.")
		return
	}
	var labels []string
	for _, name := range slices.Sorted(maps.Keys(listed.Selector)) {
		labels = append(labels, name+"="+listed.Selector[name])
	}
	f.AddCheck(nil, phrase.Command("kubectl -n %s get pods -l %s", listed.Namespace, strings.Join(labels, ",")),
		"Its selector must match a pod that is ready. Check which pods it matches.")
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
