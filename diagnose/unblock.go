package diagnose

import (
	"fmt"
	"net/netip"
	"strings"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

// adviseUnblock says how to let the packet past a rule: first in the terms of the program that owns it.
func (l *leg) adviseUnblock(d *draft, e firewall.Event) {
	if enforcesPolicy(e) {
		l.advisePolicy(d, e)
		return
	}
	class := l.classOf(e)
	switch e.Owner() {
	case "firewalld":
		l.adviseFirewalld(d, e, class)
	case "ufw":
		l.adviseUFW(d, e, class)
	case "Docker":
		d.advise(`Docker lets through only its own bridges' traffic. Allow this in its chain DOCKER-USER from the host's firewall ` +
			`configuration or, from Docker 28, set "ip-forward-no-drop": true in /etc/docker/daemon.json.`)
	case "fail2ban":
		d.prescribe(l.machine, shell("fail2ban-client unban", l.source()), "Lift the ban, and list the address under ignoreip if it is not to be banned again.")
	case "libvirt":
		d.advise("libvirt admits only replies into a NAT network, and only the network's own addresses out of it. " +
			"Change the network's forward mode to route or open (virsh net-edit).")
	case "kube-proxy":
		if e.Rule.Chain == clusterIPsCheck {
			return // Past this rule, the packet would still reach no pod.
		}
		if v := l.story.service(); v.name != "" {
			d.prescribe(nil, v.kubectl("get", "-o", "yaml"), "kube-proxy writes this rule from %s: see that its loadBalancerSourceRanges admit %s.", v.title(), l.src.Addr)
			return
		}
		fallthrough
	default:
		d.advise("Allow this traffic in whatever loads the firewall of %s at boot, ahead of this rule.", l.Name)
	}
	d.prescribe(l.machine, allOf(e.Bypass(class), l.bypassForReply(e)), "Until the rules are reloaded, let just this traffic pass.")
}

// classOf returns the packets that a fix should let through.
func (l *leg) classOf(e firewall.Event) firewall.Class {
	class := e.Class()
	if l.isReply && !l.isOuter() && l.proto != correlate.ICMPEcho {
		class.SrcPort, class.DstPort, class.Established = e.Packet.Src.Port(), 0, l.conn().State == firewall.Established
	}
	if l.story.purpose == "" && !l.isOuter() {
		return l.withEveryBackend(class)
	}
	// Every node needs the overlay, and a made-up packet stands for all of its kind.
	widen := func(p netip.Prefix) netip.Prefix {
		if subnet := l.story.subnetAround(p.Addr()); subnet.IsValid() && !l.holds(p.Addr()) && !l.story.podPrefix(p.Addr()).IsValid() {
			return subnet
		}
		return l.story.networkOf(p.Addr())
	}
	if class.Src.IsValid() && class.Dst.IsValid() {
		class.Src, class.Dst = widen(class.Src), widen(class.Dst)
	}
	if !l.isOuter() && l.dst.Port == anyPodPort {
		class.Proto, class.DstPort = 0, 0
	}
	return class
}

// withEveryBackend widens a Service's pod to the pod range, since the next connection may be given to another.
func (l *leg) withEveryBackend(class firewall.Class) firewall.Class {
	backend := &class.Dst
	if l.isReply {
		backend = &class.Src
	}
	addr := backend.Addr()
	if !addr.IsValid() && !l.isReply && len(l.routedTo()) > 0 { // The DNAT picks one at random.
		addr = l.routedTo()[0].Addr()
	}
	if addr.IsValid() && l.story.isPod(capture.AddrOf(addr)) && l.story.service().name != "" {
		*backend = l.story.networkOf(addr)
	}
	return class
}

// bypassForReply returns the command that the reply needs as well, where the same host would stop that too.
func (l *leg) bypassForReply(e firewall.Event) string {
	if l.isReply || l.isOuter() || l.segment > 0 || !e.Packet.Src.IsValid() || !e.Packet.Dst.IsValid() {
		return ""
	}
	trip := l.trip()
	reply := &leg{
		machine: l.machine, story: l.story, isReply: true, proto: l.proto, entry: l.entry, in: e.Packet.Out,
		src: capture.EndpointOf(e.Packet.Dst), dst: capture.EndpointOf(e.Packet.Src),
	}
	switch e.Hook {
	case firewall.Forward:
	case firewall.Input:
		reply.entry = firewall.Sent
	case firewall.Output:
		reply.entry = firewall.Received
	default:
		return ""
	}
	back := reply.trip()
	back.Conn = firewall.Conn{State: firewall.Established, IsReply: true}
	back.Conn.Original.Src, back.Conn.Original.Dst = trip.Src, trip.Dst
	back.Conn.Reply.Src, back.Conn.Reply.Dst = back.Src, back.Dst
	if stop := certainStop(l.rules().Walk(back)); stop != nil {
		return stop.Bypass(l.classOf(e).Replies())
	}
	return ""
}

// firewalldZone returns the zone whose chains led to the rule, or "".
func firewalldZone(e firewall.Event) string {
	for _, chain := range e.Chains() {
		for _, prefix := range []string{"IN_", "FWD_", "FWDI_"} {
			if zone, ok := strings.CutPrefix(strings.TrimPrefix(chain, "filter_"), prefix); ok && !strings.HasPrefix(zone, "policy_") {
				return zone
			}
		}
	}
	return ""
}

// firewallCmd changes both the running and the permanent configuration. A reload would undo other runtime settings.
func firewallCmd(zone, change string) string {
	args := []any{change}
	if zone != "" {
		args = []any{"--zone=" + zone, change}
	}
	return allOf(shell("firewall-cmd", args...), shell("firewall-cmd --permanent", args...))
}

func (l *leg) adviseFirewalld(d *draft, e firewall.Event, class firewall.Class) {
	src, dst := e.Packet.Src.Addr(), e.Packet.Dst.Addr()
	switch pods := l.story.podPrefix(src); {
	case e.Hook == firewall.Input && class.Src.IsValid() && class.SrcPort == 0:
		allowed := fmt.Sprintf("protocol value=%d", class.Proto)
		if class.DstPort != 0 {
			allowed = fmt.Sprintf("port port=%d protocol=%s", class.DstPort, correlate.Proto(class.Proto))
		}
		family, from := "ipv4", class.Src
		if src.Is6() {
			family = "ipv6"
		}
		if pods.IsValid() {
			from = pods
		}
		rich := fmt.Sprintf("--add-rich-rule=rule priority=-1 family=%s source address=%s %s accept", family, from, allowed)
		d.prescribe(l.machine, firewallCmd(firewalldZone(e), rich), "Allow it in firewalld, from %s.", from)
	case e.Hook == firewall.Forward && pods.IsValid():
		d.prescribe(l.machine, firewallCmd("trusted", "--add-source="+pods.String()),
			"On every node, put the pod range in firewalld's trusted zone. Opening a port does nothing for forwarded traffic.")
	default:
		d.advise("Add a firewalld policy (firewall-cmd --permanent --new-policy) that accepts this from %s to %s. "+
			"Opening a port covers only traffic to the host itself.", src, dst)
	}
}

func (l *leg) adviseUFW(d *draft, e firewall.Event, class firewall.Class) {
	if class.DstPort == 0 && class.Proto != 0 || !class.Src.IsValid() || !class.Dst.IsValid() || class.SrcPort != 0 {
		d.advise("Allow this traffic in /etc/ufw/before.rules, and run ufw reload.")
		return
	}
	program := "ufw prepend allow in"
	switch e.Hook {
	case firewall.Forward:
		program = "ufw route prepend allow"
	case firewall.Output:
		program = "ufw prepend allow out"
	}
	from := class.Src
	if from.IsSingleIP() {
		from = l.story.networkOf(from.Addr())
	}
	args := []any{"from", from, "to", class.Dst}
	if class.DstPort != 0 {
		args = append(args, "port", class.DstPort, "proto", correlate.Proto(class.Proto))
	}
	d.prescribe(l.machine, shell(program, args...), "Allow it in ufw.")
}

// advisePolicy offers no way around the rule: it enforces the cluster's network policy, and would be put back at once.
func (l *leg) advisePolicy(d *draft, e firewall.Event) {
	src, dst := capture.EndpointOf(e.Packet.Src), capture.EndpointOf(e.Packet.Dst)
	d.prescribe(nil, "kubectl get networkpolicies -A",
		"%s enforces network policy with this rule. Add or change a NetworkPolicy so that %s may reach %s.",
		e.Owner(), l.story.label(src.Addr), l.story.label(dst.Addr))
}

func enforcesPolicy(e firewall.Event) bool {
	owner := e.Owner()
	return owner == "Calico" || owner == "Cilium" || owner == "Weave" || owner == "kube-router"
}
