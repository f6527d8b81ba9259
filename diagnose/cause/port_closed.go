package cause

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// portClosed finds a request that reached its destination, where nothing listens for it.
func portClosed(t *forward.Trace) *finding.Candidate {
	switch v := t.End.Visit; t.End.Kind {
	case forward.NoListener:
		return finding.AtEnd(t, finding.PortClosed, v.RoutedTo()[0], func(f *finding.Finding) { describeNoListener(f, v) })
	case forward.RefusedByPod:
		_, dst := v.Final()
		return finding.AtEnd(t, finding.PortClosed, dst, func(f *finding.Finding) { describePodRefusal(f, v) })
	}
	return nil
}

func describeNoListener(f *finding.Finding, v *forward.Visit) {
	t, dst := v.Trace, v.RoutedTo()[0]
	port := phrase.F("%s/%s", dst, phrase.Word(v.Proto.String()))
	f.SetBrief("nothing listens on the port")
	f.Summarize("Nothing on %s listens on %s.", v.Name, port)
	switch {
	case v.State.Listeners == nil:
		f.SetBrief("refused by the destination itself")
		f.Summarize("%s itself refuses %s.", v.Name, port)
		f.AddEvidence("It answered with %s, and none of its rules rejects the request.", describe.Refusal(t))
	case t.WasRefused():
		f.Basis = forward.Seen
		f.AddEvidence("%s answered with %s, and has no socket there.", v.Name, describe.Refusal(t))
	default:
		describe.LastSeen(f, v)
		if end := v.ResetEnd(); end != nil {
			f.AddEvidence("The client gets no reset, and would get no other reply either: %s.", end.Route.Reason)
			f.AddAdvice("Give %s a route back to %s as well.", v.Name, v.Src.Addr)
		}
	}
	if v.Inner != nil {
		f.Summarize("Nothing in %s listens on %s.", v.Name, port)
		describe.OpenPorts(f, v.Namespace, v.Proto)
	}
	var others []phrase.Text
	for _, listener := range v.State.Listeners {
		if listener.Proto == uint8(v.Proto) && listener.Port == dst.Port() {
			others = append(others, boundTo(listener))
		}
	}
	if others != nil {
		f.AddEvidence("The port is open only on %s.", describe.List(others))
		f.AddAdvice("Have the program listen on %s too, or on all addresses.", dst.Addr())
	} else if !adviseTargetPort(f, t) && !adviseNodePort(f, v) && !adviseReflection(f, v) {
		f.AddAdvice("Start the program that should listen there, or connect to the port that it uses.")
	}
	f.AddCheck(v.Namespace, phrase.F("ss -lntup"), "Check what listens.")
	describe.Redirection(f, t)
}

func boundTo(listener host.Listener) phrase.Text {
	switch {
	case listener.Iface != "":
		return phrase.F("the interface %s", listener.Iface)
	case listener.Addr == netip.IPv4Unspecified():
		return phrase.F("IPv4 addresses")
	case listener.Addr.IsUnspecified() || !listener.Addr.IsValid():
		return phrase.F("IPv6 addresses")
	}
	return phrase.Value(listener.Addr)
}

func adviseTargetPort(f *finding.Finding, t *forward.Trace) bool {
	service := t.Service()
	if service.Name == "" || t.Dst == t.Server() {
		return false
	}
	server := t.Server()
	pod := t.Cluster.PodAt(server.Addr.IP())
	isDeclared := pod != nil && slices.ContainsFunc(pod.Ports, func(port cluster.PodPort) bool {
		return port.Number == server.Port
	})
	if good := workingBackend(t); good.Addr != 0 || isDeclared {
		if good.Addr != 0 {
			f.AddEvidence("Another backend of %s, %s, answers on that port. So the Service is right, "+
				"and this one backend is bad.",
				describe.Service(service), describe.Addr(t.Network, good.Addr))
		} else {
			f.AddEvidence("The pod's spec declares port %d too, so %s is right to send there.",
				server.Port, describe.Service(service))
		}
		f.AddAdvice("Have its program listen on port %d on all addresses. "+
			"A readiness probe on that port would keep the pod out of the Service until it does.", server.Port)
		return true
	}
	if pod != nil {
		describe.DeclaredPorts(f, pod)
	}
	f.AddFix(finding.Run(nil, describe.Kubectl("edit", service)),
		"%s sends this traffic to port %d: set its targetPort to the port that the program listens on.",
		describe.Service(service), server.Port)
	return true
}

// workingBackend returns another server that answered a request to the same Service, on the same port. It is zero if none did.
func workingBackend(t *forward.Trace) capture.Endpoint {
	for _, p := range t.Result.Paths {
		last := forward.Last(p.Hops).Dst
		isSibling := last.Port == t.Server().Port && last != t.Server() && last != t.Dst
		if p.Outcome == correlate.OK && p.Origin.Dst == t.Dst && isSibling {
			return last
		}
	}
	return capture.Endpoint{}
}

// adviseNodePort is for a Service's port on a node, which is closed unless a rule translates it.
func adviseNodePort(f *finding.Finding, v *forward.Visit) bool {
	front := v.Trace.Cluster.NodePort(uint8(v.Proto), v.Dst.Port)
	if front != nil && v.Node != nil && v.Dst.Addr.IP().IsLoopback() {
		f.AddEvidence("It is the node port of service %s, which kube-proxy does not open on loopback in IPVS or nftables mode, "+
			"or for IPv6.",
			front.Service.String())
		f.AddAdvice("Connect to the node's own address.")
		return true
	}
	service := v.Trace.ServiceAt(v.Proto, v.Dst)
	if !service.IsExternal() {
		return false
	}
	f.AddEvidence("The port is that of %s (%s), and no rule on %s translated it to a pod.",
		describe.Service(service), phrase.Word(service.Via), v.Name)
	f.AddCheck(nil, describe.KubeProxyLogs,
		"Check that kube-proxy runs on %s, and that its nodePortAddresses cover this address.", v.Name)
	return true
}

// adviseReflection is for a host that forwards the port only for traffic from another link.
func adviseReflection(f *finding.Finding, v *forward.Visit) bool {
	outside := v.State.Holder(v.Dst.Addr.IP())
	arrivedUntranslated := v.Entry == firewall.Received && v.HasRules() && len(v.Firewall().DstRewrites()) == 0
	if !arrivedUntranslated || outside == nil || outside.Name == v.InIface() {
		return false
	}
	trip := v.Trip()
	trip.In, trip.InPort, trip.Seen = outside.Name, "", firewall.Seen{}
	e := forward.OnlyCertain(v.Rules().Walk(trip).DstRewrites())
	if e == nil {
		return false
	}
	f.AddEvidence("The rule %q forwards the port to %s for what comes in by %s, but this came in by %s.",
		e.Rule.Text(), e.To, outside.Name, v.InIface())
	f.AddAdvice("Connect to %s itself, or have that rule cover %s too and masquerade such traffic (NAT reflection).",
		e.To, v.InIface())
	return true
}

func describePodRefusal(f *finding.Finding, v *forward.Visit) {
	t := v.Trace
	_, dst := v.Final()
	f.SetBrief("the port is closed in the pod")
	f.Summarize("%s refuses port %s: nothing in it listens there.",
		describe.Addr(t.Network, dst.Addr), describe.Port(dst.Port, v.Proto))
	if v.RefusalCameBack() {
		f.Basis = forward.Seen
		f.AddEvidence("%s passed the request on to it, and %s came back the same way.", v.Name, describe.Refusal(t))
	} else {
		f.AddEvidence("The request got %s, and the rules and routes of %s pass it on to the pod.", describe.Refusal(t), v.Name)
	}
	f.AddEvidence("A program that listens only on 127.0.0.1, or a firewall inside the pod, looks the same.")
	if !adviseTargetPort(f, t) {
		f.AddAdvice("Have the program listen on port %d on all addresses, or connect to the port that it uses.", dst.Port)
	}
	describe.LookInPod(f, v)
	describe.Redirection(f, t)
}
