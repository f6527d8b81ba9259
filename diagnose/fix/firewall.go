package fix

import (
	"net/netip"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// Bypass lets a class of packets past a rule, until the rules are reloaded. It has no command if no safe one is known.
func Bypass(ns *topology.Namespace, e firewall.Event, class firewall.Class) finding.Fix {
	change := e.Exempt(class)
	fix := finding.Run(ns, change.Command)
	fix.Undo, fix.Edits = change.Undo, []topology.Edit{{Namespace: ns, Rules: change.Edit}}
	return fix
}

// EnforcesPolicy reports whether a rule belongs to a program that enforces the cluster's network policy.
func EnforcesPolicy(e firewall.Event) bool {
	owner := e.Owner()
	return owner == "Calico" || owner == "Cilium" || owner == "Weave" || owner == "kube-router"
}

// Unblock adds the fixes that let a visit's packet past a rule: first in the terms of the program that owns the rule.
func Unblock(f *finding.Finding, v *forward.Visit, e firewall.Event) {
	t, class := v.Trace, ClassOf(v, e)
	switch owner := e.Owner(); {
	case EnforcesPolicy(e): // A way around the rule would be undone at once.
		f.AddCheck(nil, phrase.F("kubectl get networkpolicies -A"),
			"%s enforces network policy with this rule. Add or change a NetworkPolicy so that %s may reach %s.",
			owner, describe.IP(t.Network, e.Packet.Src.Addr()), describe.IP(t.Network, e.Packet.Dst.Addr()))
		return
	case owner == "firewalld":
		firewalld(f, v, e, class)
	case owner == "ufw":
		ufw(f, v, e, class)
	case owner == "Docker":
		f.AddAdvice("Docker lets through only its own bridges' traffic. Allow this in its chain DOCKER-USER from the host's firewall " +
			`configuration or, from Docker 28, set "ip-forward-no-drop": true in /etc/docker/daemon.json.`)
	case owner == "fail2ban":
		f.AddFix(finding.Run(v.Namespace, phrase.Command("fail2ban-client unban %s", v.Source())),
			"Lift the ban, and list the address under ignoreip if it is not to be banned again.")
	case owner == "libvirt":
		f.AddAdvice("libvirt admits only replies into a NAT network, and only the network's own addresses out of it. " +
			"Allow this traffic from a hook in /etc/libvirt/hooks/network. Another forward mode would take the guests' NAT away.")
	case owner == "kube-proxy" && t.Service().Name != "":
		f.AddCheck(nil, phrase.F("%s -o yaml", describe.Kubectl("get", t.Service())),
			"kube-proxy writes this rule from %s: check that its loadBalancerSourceRanges admit %s.", describe.Service(t.Service()), v.Src.Addr)
		return
	default:
		f.AddAdvice("Allow this traffic in whatever loads the firewall of %s at boot, ahead of this rule.", v.Name)
	}
	f.AddFix(All(Bypass(v.Namespace, e, class), bypassForReply(v, e)), "Until the rules are reloaded, let just this traffic pass.")
}

// ClassOf returns the packets that a fix should let past a rule.
func ClassOf(v *forward.Visit, e firewall.Event) firewall.Class {
	t, class := v.Trace, e.Class()
	if v.IsReply && !v.IsOuter() && v.Proto != correlate.ICMPEcho {
		class.SrcPort, class.DstPort, class.Established = e.Packet.Src.Port(), 0, v.Conn().State == firewall.Established
	}
	if !t.StandsForItsKind() && !v.IsOuter() {
		return withEveryBackend(v, class)
	}
	// Every node needs the overlay, and a sample packet stands for all of its kind.
	widen := func(p netip.Prefix) netip.Prefix {
		if subnet := t.SubnetAround(p.Addr()); subnet.IsValid() && !v.Holds(p.Addr()) && !t.PodPrefix(p.Addr()).IsValid() {
			return subnet
		}
		return t.NetworkOf(p.Addr())
	}
	if class.Src.IsValid() && class.Dst.IsValid() {
		class.Src, class.Dst = widen(class.Src), widen(class.Dst)
	}
	if !v.IsOuter() && t.Dst.Port == forward.AnyPort {
		class.Proto, class.SrcPort, class.DstPort = 0, 0, 0
	}
	return class
}

// withEveryBackend widens a Service's pod to the pod range, since the next connection may be given to another.
func withEveryBackend(v *forward.Visit, class firewall.Class) firewall.Class {
	backend := &class.Dst
	if v.IsReply {
		backend = &class.Src
	}
	addr := backend.Addr()
	if !addr.IsValid() && !v.IsReply && len(v.RoutedTo()) > 0 { // The DNAT picks one at random.
		addr = v.RoutedTo()[0].Addr()
	}
	if addr.IsValid() && v.Trace.IsPod(capture.AddrOf(addr)) && v.Trace.Service().Name != "" {
		*backend = v.Trace.NetworkOf(addr)
	}
	return class
}

// bypassForReply returns the fix that the reply needs as well, where the same host would stop that too.
func bypassForReply(v *forward.Visit, e firewall.Event) finding.Fix {
	if !v.IsFirst() || !e.Packet.Src.IsValid() || !e.Packet.Dst.IsValid() {
		return finding.Fix{}
	}
	reply := &forward.Visit{Namespace: v.Namespace, Trace: v.Trace, Entry: v.Entry, In: e.Packet.Out}
	reply.Packet = forward.Packet{Proto: v.Proto, Src: capture.EndpointOf(e.Packet.Dst), Dst: capture.EndpointOf(e.Packet.Src), IsReply: true}
	switch e.Hook {
	case firewall.Forward:
	case firewall.Input:
		reply.Entry = firewall.Sent
	case firewall.Output:
		reply.Entry = firewall.Received
	default:
		return finding.Fix{}
	}
	back := reply.Trip()
	back.Conn = firewall.Conn{State: firewall.Established, IsReply: true}
	back.Conn.Original.Src, back.Conn.Original.Dst = v.Src.AddrPort(), v.Dst.AddrPort()
	back.Conn.Reply.Src, back.Conn.Reply.Dst = back.Src, back.Dst
	if stop := forward.CertainStop(v.Rules().Walk(back)); stop != nil {
		return Bypass(v.Namespace, *stop, ClassOf(v, e).Replies())
	}
	return finding.Fix{}
}
