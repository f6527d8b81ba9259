package fix

import (
	"slices"

	"synpath/capture"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// Rules returns the fix that makes a change to a namespace's firewall.
func Rules(ns *topology.Namespace, change firewall.Change) finding.Fix {
	if change.IsZero() {
		return finding.Fix{}
	}
	return Change(ns, change.Command, change.Undo, topology.Edit{Rules: change.Edit})
}

// Bypass lets a class of packets past a rule, until the rules are reloaded. It has no command if no safe one is known.
func Bypass(ns *topology.Namespace, e firewall.Event, class firewall.Class) finding.Fix {
	return Rules(ns, e.Exempt(class))
}

// blocked is a packet that a rule stops, with the finding that gets the fixes.
type blocked struct {
	*forward.Visit
	finding *finding.Finding
	stop    firewall.Event
	class   firewall.Class // the packets to let through
}

// owners has the function that knows each program's rules and tools. It reports whether it has said all that there is to
// say. If not, a plain rule is offered too.
var owners = map[string]func(blocked) (done bool){
	firewall.Docker:    blocked.docker,
	firewall.Fail2ban:  blocked.fail2ban,
	firewall.Firewalld: blocked.firewalld,
	firewall.Libvirt:   blocked.libvirt,
	firewall.OpenWrt:   blocked.openWrt,
	firewall.Podman:    blocked.podman,
	firewall.Proxmox:   blocked.proxmox,
	firewall.Shorewall: blocked.shorewall,
	firewall.UFW:       blocked.ufw,
	firewall.KubeProxy: blocked.kubeProxy,
	firewall.Calico:    blocked.calico,
	"Cilium":           blocked.plugin,
	"Weave":            blocked.plugin,
	"kube-router":      blocked.plugin,
}

// Unblock adds the fixes that let a visit's packet past a rule. It prefers the tool of the program that owns the rule.
func Unblock(f *finding.Finding, v *forward.Visit, e firewall.Event) {
	if f.IsOutline {
		return
	}
	b := blocked{Visit: v, finding: f, stop: e, class: ClassOf(v, e)}
	switch owner := owners[e.Owner()]; {
	case v.Inner != nil: // The host's tools know nothing of a container's own rules.
		f.AddAdvice("Allow this traffic in whatever sets up the firewall inside %s when it starts.", v.ShortName())
	case owner != nil && owner(b):
		return
	case owner != nil:
	case e.Rule.Tool() == "ebtables":
		f.AddAdvice("Allow this traffic ahead of this rule, in whatever runs ebtables on %s at boot.", v.Name)
	default:
		f.AddAdvice("Allow this traffic in whatever loads the firewall of %s at boot, ahead of this rule.", v.Name)
	}
	b.offerPlainRule()
}

// offerPlainRule adds the fix that needs only iptables, ebtables or nft.
func (b blocked) offerPlainRule() {
	change := exempt(b.stop, b.class)
	if change.IsZero() {
		return
	}
	fix := Rules(b.Namespace, change)
	if stop := b.replyStop(change.Edit(b.Rules())); stop != nil {
		fix = All(fix, Rules(b.Namespace, exempt(*stop, b.class.Replies())))
	}
	b.finding.AddFix(b.withScope(fix), "Until the rules are reloaded, let just this traffic pass.")
}

// exempt puts the new rule in the chain that Docker leaves to the administrator, if the rule is Docker's.
func exempt(e firewall.Event, class firewall.Class) firewall.Change {
	if e.Owner() == firewall.Docker {
		if change := e.ExemptIn("DOCKER-USER", class); !change.IsZero() {
			return change
		}
	}
	return e.Exempt(class)
}

// offer adds a fix that is made with the owner's tool, and so lasts. It reports whether it did, which is only if the edit of
// the model takes the packet past the rule.
func (b blocked) offer(change firewall.Change, sideEffect phrase.Text, format string, values ...any) bool {
	if change.Edit == nil {
		return false
	}
	isSameStop := func(e firewall.Event) bool { return e.Rule == b.stop.Rule }
	if slices.ContainsFunc(change.Edit(b.Rules()).Walk(b.Trip()).Stops(), isSameStop) {
		return false
	}
	fix := b.withScope(Rules(b.Namespace, change))
	fix.Lasting, fix.SideEffect = true, phrase.Join(" ", fix.SideEffect, sideEffect)
	b.finding.AddFix(fix, format, values...)
	return !fix.Command.IsZero()
}

// withScope says what the fix lets through besides the flow's own two ends.
func (b blocked) withScope(fix finding.Fix) finding.Fix {
	c := b.class
	wideSrc, wideDst := c.Src.IsValid() && !c.Src.IsSingleIP(), c.Dst.IsValid() && !c.Dst.IsSingleIP()
	switch {
	case wideSrc && wideDst:
		fix.SideEffect = phrase.F("It holds from all of %s to all of %s.", c.Src, c.Dst)
	case wideSrc:
		fix.SideEffect = phrase.F("It holds for every sender in %s.", c.Src)
	case wideDst:
		fix.SideEffect = phrase.F("It holds for every address in %s.", c.Dst)
	}
	fix.IsWide = wideSrc || wideDst || c.Proto == 0
	return withSegmentProof(fix, b.Visit)
}

// LetPast is Bypass for the class of a visit's packet.
func LetPast(v *forward.Visit, e firewall.Event) finding.Fix {
	b := blocked{Visit: v, stop: e, class: ClassOf(v, e)}
	return b.withScope(Bypass(v.Namespace, e, b.class))
}

// withSegmentProof gives a fix its own proof where the rule stops later data, which a replay of the handshake would miss.
func withSegmentProof(fix finding.Fix, v *forward.Visit) finding.Fix {
	if v.Segment > 0 {
		fix.Proof = func(n *topology.Network) bool { return len(n.Same(v.Namespace).Rules().Walk(v.Trip()).Stops()) == 0 }
	}
	return fix
}

// isForOnePort reports whether the class is one that every firewall program can write: requests between known addresses,
// to one port or to all.
func (b blocked) isForOnePort() bool {
	c := b.class
	return c.Src.IsValid() && c.Dst.IsValid() && c.SrcPort == 0 && !c.Established && (c.DstPort != 0 || c.Proto == 0)
}

// replyStop returns the rule that would stop the reply on the same host, or nil.
func (b blocked) replyStop(rules *firewall.Ruleset) *firewall.Event {
	p := b.stop.Packet
	if !b.IsFirst() || !p.Src.IsValid() || !p.Dst.IsValid() {
		return nil
	}
	reply := &forward.Visit{Namespace: b.Namespace, Trace: b.Trace, Entry: b.Entry, In: p.Out}
	reply.Packet = forward.Packet{Proto: b.Proto, Src: capture.EndpointOf(p.Dst), Dst: capture.EndpointOf(p.Src), IsReply: true}
	switch b.stop.Hook {
	case firewall.Forward:
	case firewall.Input:
		reply.Entry = firewall.Sent
	case firewall.Output:
		reply.Entry = firewall.Received
	default:
		return nil
	}
	back := reply.Trip()
	back.Conn = firewall.Conn{State: firewall.Established, IsReply: true}
	back.Conn.Original.Src, back.Conn.Original.Dst = b.Src.AddrPort(), b.Dst.AddrPort()
	back.Conn.Reply.Src, back.Conn.Reply.Dst = back.Src, back.Dst
	// Another rule is another fault, which gets a finding of its own.
	stop := forward.CertainStop(rules.Walk(back))
	if stop == nil || stop.Rule != b.stop.Rule && stop.Hook == b.stop.Hook && b.stop.Owner() == "" {
		return nil
	}
	return stop
}
