package fix

import (
	"net/netip"
	"slices"

	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// Postrouting adds a rule at the top of a table's POSTROUTING chain, for the IP version of an address.
func Postrouting(ns *topology.Namespace, version netip.Addr, table phrase.Word, rule phrase.Text) finding.Fix {
	if !ns.HasRules() {
		return finding.Run(ns, phrase.F("%s -t %s -I POSTROUTING %s", describe.IPTables(version), table, rule))
	}
	return Rules(ns, ns.Rules().Insert(version.Is6(), string(table), firewall.Postrouting, rule))
}

// MasqueradeLast adds a rule that masquerades what no other NAT rule has matched.
func MasqueradeLast(ns *topology.Namespace, version netip.Addr, match phrase.Text) finding.Fix {
	rule := phrase.F("%s -j MASQUERADE", match)
	if !ns.HasRules() {
		return finding.Run(ns, phrase.F("%s -t nat -A POSTROUTING %s", describe.IPTables(version), rule))
	}
	return Rules(ns, ns.Rules().Append(version.Is6(), "nat", firewall.Postrouting, rule))
}

// MasqueradeDNAT adds the fixes that bring a reply back to the host that changed its request's destination.
func MasqueradeDNAT(f *finding.Finding, ns *topology.Namespace, client, server netip.Addr) {
	f.AddAdvice("Have %s masquerade this traffic too, so that the reply returns through it, "+
		"or give the client the server's own address.",
		ns.Name)
	f.AddFix(Postrouting(ns, server, "nat", phrase.Command("-s %s -d %s -m conntrack --ctstate DNAT -j MASQUERADE",
		client, server)),
		"Until the rules are reloaded, masquerade it. The server then sees the address of %s.", ns.Name)
}

// ReturnAddress adds a fix, and reports that it did, if the request left its last router with a source that replies are
// unlikely to find.
func ReturnAddress(f *finding.Finding, t *forward.Trace) bool {
	for _, r := range slices.Backward(t.Rewrites) {
		v := r.Visit
		if r.ChangesSource() && v != nil && v.HasLinks() && v.Out != "" && !v.Holds(r.To.Addr.IP()) && !gotReply(v) {
			foreignSource(f, r)
			return true
		}
	}
	for _, v := range slices.Backward(t.Request) {
		if v.Left == nil || v.IsOuter() || v.Entry != firewall.Received || !v.HasRules() || v.HandedToPod() || v.WayOut() == nil {
			continue
		}
		src, dst := v.Left.Src.Addr, v.Left.Dst.Addr
		// Beyond a link with a public address, no other NAT is likely.
		facesInternet := netfacts.IsPublic(dst.IP()) && netfacts.IsPublic(v.WayOut().Src)
		needsNAT := netfacts.IfaceIs(v.InIface(), netfacts.LocalNetwork) || facesInternet
		keepsPrivateSource := src == v.Src.Addr && !netfacts.IsPublic(src.IP())
		if keepsPrivateSource && needsNAT && !t.IsPod(src) && !gotReply(v) {
			masqueradeSubnet(f, v, src.IP())
			return true
		}
		break
	}
	return false
}

func gotReply(v *forward.Visit) bool {
	return forward.Passes(forward.SeenOnly(v.Trace.Reply), v.Namespace)
}

// foreignSource is for a SNAT to an address that its host does not have.
func foreignSource(f *finding.Finding, r *forward.Rewrite) {
	v := r.Visit
	f.AddEvidence("%s rewrites the request's source to %s, which is not one of its own addresses. "+
		"Replies get there only if that is routed to it.", v.Name, r.To.Addr)
	f.AddAdvice("Give %s the address %s, or correct its SNAT rule.", v.Name, r.To.Addr)
	rule := phrase.Command("-s %s -o %s -j MASQUERADE", v.Trace.NetworkOf(v.Source()), v.Out)
	f.AddFix(Postrouting(v.Namespace, v.Source(), "nat", rule), "Or, until the rules are reloaded, masquerade instead.")
}

func masqueradeSubnet(f *finding.Finding, v *forward.Visit, src netip.Addr) {
	out := v.WayOut().Iface
	_, inside := v.SubnetOf(src)
	if !inside.IsValid() {
		inside = netfacts.Single(src)
	}
	f.AddEvidence("The request left %s by %s with the private source %s: no NAT rule there matches it.", v.Name, out, src)
	f.AddFix(MasqueradeLast(v.Namespace, src, phrase.Command("-s %s -o %s", inside, out)),
		"Unless the routers beyond %s have a route back to %s, masquerade it.", v.Name, inside)
}

// RandomPorts puts a rule ahead of a source NAT rule that does the same with all ports, picked at random.
func RandomPorts(v *forward.Visit, e firewall.Event) finding.Fix {
	dst := e.Packet.Dst
	if v.Proto == correlate.ICMPEcho || e.Rule.Backend == firewall.NFTables || !dst.IsValid() {
		return finding.Fix{}
	}
	tool, action := describe.IPTables(dst.Addr()), phrase.F("MASQUERADE")
	if e.Rule.Backend == firewall.IPTablesLegacy {
		tool += "-legacy"
	}
	if e.Kind == firewall.SNAT && e.To.Addr().IsValid() {
		action = phrase.Command("SNAT --to-source %s", e.To.Addr())
	}
	return finding.Run(v.Namespace, phrase.Command("%s -t nat -I POSTROUTING -s %s -d %s -p %s --dport %d -j %s --random-fully",
		tool, v.Trace.NetworkOf(v.Source()), dst.Addr(), v.Proto, dst.Port(), action))
}
