package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/diagnose/firewall"
)

var (
	_ = onLeg(atNamedRule, endpointRule)
	_ = onLeg(atNamedRule, emptyVirtualService)
	_ = onLeg(atSuspicion, noListedEndpoint)
)

// endpointRule recognises the rules that kube-proxy writes for a Service without a backend.
func endpointRule(l *leg) *claim {
	e := l.blocker()
	if e == nil || e.Owner() != "kube-proxy" {
		return nil
	}
	saysSo := func(r *firewall.Rule) bool {
		text := r.Text()
		return strings.Contains(text, "has no ") && strings.Contains(text, "endpoints") || strings.Contains(text, "no-endpoint")
	}
	if !saysSo(e.Rule) && !slices.ContainsFunc(e.Jumps, saysSo) {
		return nil
	}
	return l.blameEndpoints(e.Kind == firewall.Drop, func(d *draft) { l.describeStop(d, *e) })
}

func emptyVirtualService(l *leg) *claim {
	virtual := l.State.VirtualService(uint8(l.proto), l.dst.AddrPort())
	if virtual == nil || l.isReply || l.isOuter() || !l.couldHaveEnded() ||
		slices.ContainsFunc(virtual.Backends, func(b host.Backend) bool { return b.Weight > 0 }) {
		return nil
	}
	_, elsewhere := l.listedBackends()
	return l.blameEndpoints(elsewhere > 0, func(d *draft) {
		l.observeEnd(d)
		d.observe("IPVS on %s has no backend for %s.", l.Name, l.dst)
	})
}

// noListedEndpoint goes by the cluster's word, where the node's rules were not saved or an eBPF program does their job.
func noListedEndpoint(l *leg) *claim {
	front := l.story.serviceAt(l.proto, l.dst).listed
	if front == nil || !front.Service.EndpointsKnown || l.isReply || l.isOuter() || l.node == nil || l.story.server() != l.dst || !l.couldHaveEnded() {
		return nil
	}
	here, elsewhere := l.listedBackends()
	local := front.Via == cluster.ViaClusterIP && front.Service.InternalLocal ||
		front.Via != cluster.ViaClusterIP && front.Service.ExternalLocal && !l.story.isPod(l.src.Addr) && l.entry != firewall.Sent
	if here > 0 || elsewhere > 0 && !local {
		return nil
	}
	return l.blameEndpoints(elsewhere > 0, l.observeEnd)
}

func (l *leg) listedBackends() (here, elsewhere int) {
	front := l.story.serviceAt(l.proto, l.dst).listed
	if front == nil {
		return 0, 0
	}
	for _, backend := range front.Backends("", l.dst.Addr.IP().Is6()) {
		if l.node != nil && backend.Node == l.node.Name {
			here++
		} else {
			elsewhere++
		}
	}
	return here, elsewhere
}

func (l *leg) blameEndpoints(onlyHere bool, observe func(*draft)) *claim {
	v := l.story.serviceAt(l.proto, l.dst)
	if onlyHere {
		return l.blame("no-local-endpoint", l.dst, func(d *draft) {
			observe(d)
			l.describeNoLocalEndpoint(d, v)
		})
	}
	return l.blame("no-endpoints", l.dst, func(d *draft) {
		observe(d)
		describeNoEndpoints(d, v, l)
	})
}

func describeNoEndpoints(d *draft, v service, l *leg) {
	d.brief = v.title() + " has no endpoints"
	d.summarize("%s at %s has no ready endpoint, so %s turns the request away.", capital(v.title()), l.dst, l.Name)
	if v.name == "" { // IPVS knows no names
		d.prescribe(nil, "kubectl get services -A -o wide", "Find the Service, and see that its selector matches running pods that are ready.")
		return
	}
	if v.listed == nil || !v.listed.Service.EndpointsKnown {
		d.prescribe(nil, v.kubectl("describe"), "See that its selector matches running pods, and that they are ready.")
		return
	}
	listed := v.listed.Service
	switch ready := len(v.listed.Backends("", l.dst.Addr.IP().Is6())); {
	case ready > 0:
		d.observe("The cluster lists %s for it, so kube-proxy on %s is behind, or they became ready since.", plural(ready, "ready endpoint"), l.Name)
		d.prescribe(nil, kubeProxyLogs, "See that kube-proxy reaches the API server.")
		return
	case len(listed.Endpoints) > 0:
		d.observe("The cluster lists %s for it, and none is ready for this port.", plural(len(listed.Endpoints), "endpoint"))
	default:
		d.observe("The cluster lists no endpoint for it.")
	}
	if len(listed.Selector) == 0 {
		d.advise("It has no selector: give it one, or create its EndpointSlice yourself.")
		return
	}
	var labels []string
	for _, name := range slices.Sorted(maps.Keys(listed.Selector)) {
		labels = append(labels, fmt.Sprintf("%s=%s", name, listed.Selector[name]))
	}
	d.prescribe(nil, shell("kubectl -n", listed.Namespace, "get", "pods", "-l", strings.Join(labels, ",")),
		"Its selector must match a pod that is ready. See which pods it matches.")
}

func (l *leg) describeNoLocalEndpoint(d *draft, v service) {
	policy := "externalTrafficPolicy"
	if v.via == cluster.ViaClusterIP {
		policy = "internalTrafficPolicy"
	}
	d.brief = "no endpoint on this node"
	d.summarize("%s has %s Local and no endpoint on %s, which drops the request to %s.", capital(v.title()), policy, l.Name, l.dst)
	where := "a node that runs one of its pods"
	if v.listed != nil {
		var nodes []string
		for _, backend := range v.listed.Backends("", l.dst.Addr.IP().Is6()) {
			nodes = append(nodes, backend.Node)
		}
		if slices.Sort(nodes); len(nodes) > 0 {
			d.observe("Its endpoints are on %s.", some(slices.Compact(nodes), maxNamedHosts))
			where = nodes[0]
		}
	}
	if slices.Contains(l.story.neighbours().answerers[l.dst.Addr], l.machine) && !l.holds(l.dst.Addr.IP()) {
		d.observe("%s answered %s for %s, as a layer-2 load balancer does.", l.Name, resolution(l.dst.Addr), l.dst.Addr)
		d.advise("Have the load balancer announce %s from %s: see that its speaker runs there, and that no node selector leaves it out.", l.dst.Addr, where)
	} else {
		d.advise("Send this traffic to %s, or run a pod of the Service on %s.", where, l.Name)
	}
	d.prescribe(nil, v.setTrafficPolicy(policy, "Cluster"), "Or let every node pass it on. The pods may then see a node's address in place of the client's.")
}
