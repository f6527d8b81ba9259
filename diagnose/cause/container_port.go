package cause

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// closedInContainer says why a port is closed inside a pod or container. It leaves a Service's wrong targetPort to others.
func closedInContainer(t *forward.Trace) *finding.Candidate {
	v := t.End.Visit
	if t.End.Kind != forward.NoListener || v.Inner == nil || v.State.Listeners == nil {
		return nil
	}
	dst := v.RoutedTo()[0]
	onPort := func(l host.Listener) bool { return l.Proto == uint8(v.Proto) && l.Port == dst.Port() }
	onLoopback := func(l host.Listener) bool { return onPort(l) && l.Addr.IsLoopback() }
	var explain func(*finding.Finding, *forward.Visit)
	switch redirect := forward.OnlyCertain(v.Firewall().DstRewrites()); {
	case slices.ContainsFunc(v.State.Listeners, onLoopback) && !dst.Addr().IsLoopback():
		explain = describeOwnLoopback
	case slices.ContainsFunc(v.State.Listeners, onPort):
		return nil // It is bound to another address or interface, just as it could be on a host.
	case redirect != nil:
		explain = describeDeadSidecar
	case v.Entry == firewall.Sent && dst.Addr().IsLoopback():
		explain = describeLocalhost
	case t.Service().Name != "":
		return nil
	default:
		explain = describeOtherPort
	}
	return finding.AtEnd(t, finding.PortClosed, dst, func(f *finding.Finding) {
		if explain(f, v); t.WasRefused() {
			f.Basis = forward.Seen
			f.AddEvidence("%s answered with %s.", v.ShortName(), describe.Refusal(t))
		}
	})
}

func describeOwnLoopback(f *finding.Finding, v *forward.Visit) {
	dst := v.RoutedTo()[0]
	listener := v.State.Listeners[slices.IndexFunc(v.State.Listeners, func(l host.Listener) bool {
		return l.Proto == uint8(v.Proto) && l.Port == dst.Port() && l.Addr.IsLoopback()
	})]
	f.SetBrief("listens only on its own %s", listener.Addr)
	f.Summarize("%s listens only on its own loopback, at %s, and the request is for %s.",
		v.Name, describe.Listener(listener), dst)
	f.AddEvidence("A loopback address inside a %s can be reached only from inside it.", phrase.Word(v.Inner.Kind))
	program := phrase.F("its program")
	if listener.Process != "" {
		program = phrase.Value(listener.Process)
	}
	f.AddAdvice("Have %s listen on all addresses (0.0.0.0 or ::), and not on %s. Port %d is right.",
		program, listener.Addr, dst.Port())
}

// describeDeadSidecar is for a rule inside that hands connections to a local proxy, as a service mesh's do.
func describeDeadSidecar(f *finding.Finding, v *forward.Visit) {
	redirect, port := forward.OnlyCertain(v.Firewall().DstRewrites()), v.RoutedTo()[0].Port()
	f.Rule = describe.Rule(*redirect)
	f.SetBrief("redirected to port %d, where nothing listens", port)
	f.Summarize("A rule in %s redirects %s to its own port %d, and nothing listens there.", v.Name, describe.Packet(v), port)
	f.AddEvidence("Such a rule hands connections to a sidecar or another proxy. That program is not running, or not ready yet.")
	describe.OpenPorts(f, v.Namespace, v.Proto)
	f.AddAdvice("Start the proxy that should listen on port %d, and have it start before the other programs. "+
		"If none is meant to run, remove the rule where it is set up.", port)
	if namespace, name, isPod := podName(v.Namespace); isPod {
		f.AddCheck(nil, phrase.Command("kubectl -n %s describe pod %s", namespace, name), "Check the state of the sidecar.")
	}
}

func podName(ns *topology.Namespace) (namespace, name string, isPod bool) {
	namespace, name, isPod = strings.Cut(ns.Inner.Name, "/")
	return namespace, name, isPod && ns.Inner.Kind == host.Pod
}

func describeLocalhost(f *finding.Finding, v *forward.Visit) {
	dst, own, kind := v.RoutedTo()[0], v.Trace.Of(v.Host), phrase.Word(v.Inner.Kind)
	f.SetBrief("localhost is the %s itself", kind)
	f.Summarize("In %s, %s is the %s itself and not its host. Nothing in it listens on port %d.",
		v.Name, dst.Addr(), kind, dst.Port())
	describe.OpenPorts(f, v.Namespace, v.Proto)
	addr := hostAddress(v, dst.Addr().Is6())
	reachable, _ := own.State.Listening(uint8(v.Proto), netip.AddrPortFrom(addr, dst.Port()))
	local, _ := own.State.Listening(uint8(v.Proto), dst)
	listener := cmp.Or(reachable, local)
	if listener == nil || !addr.IsValid() {
		f.AddAdvice("If the server runs in this %s, start it. If it runs elsewhere, connect to its name or address.", kind)
		return
	}
	f.AddEvidence("%s itself listens on %s.", own.Name, describe.Listener(*listener))
	f.AddAdvice("Connect to %s, which is the host's address as this %s sees it.", netip.AddrPortFrom(addr, dst.Port()), kind)
	if v.Runtime() == "docker" {
		f.AddAdvice("To use a name, start the container with --add-host host.docker.internal:host-gateway, " +
			"and connect to host.docker.internal.")
	}
	if reachable == nil {
		f.AddAdvice("The program on the host must listen on %s too: now it listens only on %s.", addr, local.Addr)
	}
}

// hostAddress returns the address at which a pod or container reaches its host, or an invalid one. It prefers an IP version.
func hostAddress(v *forward.Visit, is6 bool) (addr netip.Addr) {
	own := v.Trace.Of(v.Host)
	for _, hop := range v.DefaultHops() {
		if own.Holds(hop.Gateway) && hop.Gateway.IsGlobalUnicast() && (!addr.IsValid() || hop.Gateway.Is6() == is6) {
			addr = hop.Gateway
		}
	}
	if !addr.IsValid() && own.Node != nil && len(own.Node.Addrs) > 0 {
		return own.Node.Addrs[0]
	}
	return addr
}

func describeOtherPort(f *finding.Finding, v *forward.Visit) {
	t, port := v.Trace, v.RoutedTo()[0].Port()
	open := slices.DeleteFunc(describe.OwnListeners(v.Namespace, v.Proto), func(l host.Listener) bool {
		return l.Addr.IsLoopback()
	})
	f.SetBrief("nothing in %s listens on the port", v.ShortName())
	f.Summarize("Nothing in %s listens on port %s.", v.Name, describe.Port(port, v.Proto))
	if len(open) == 1 {
		f.Summarize("%s listens on %s, and not on port %d.", v.Name, describe.Listener(open[0]), port)
	} else {
		describe.OpenPorts(f, v.Namespace, v.Proto)
	}
	for _, published := range v.Inner.Ports {
		if host.ProtoNumber(published.Proto) != uint8(v.Proto) {
			continue
		}
		wasUsed := published.Port == port && slices.ContainsFunc(t.Rewrites, func(r *forward.Rewrite) bool {
			return r.To == t.Server() && r.From.Port == published.Host.Port()
		})
		switch {
		case wasUsed && len(open) == 1:
			f.AddEvidence("It was started with -p %s.", describe.Published(published))
			published.Port = open[0].Port
			f.AddAdvice("Create the container again with -p %s: the second number is the port inside.",
				describe.Published(published))
			return
		case published.Host.Port() == port && t.Dst == t.Server():
			f.AddEvidence("Port %d is the one that it publishes on its host (-p %s).", port, describe.Published(published))
			f.AddAdvice("At the container's own name or address, connect to port %d.", published.Port)
			return
		}
	}
	if len(open) > 0 {
		f.AddAdvice("Connect to the port that its program uses, or have the program listen on port %d.", port)
	} else {
		f.AddAdvice("Check that the program in %s has started, and read its log.", v.ShortName())
	}
	describe.Redirection(f, t)
}
