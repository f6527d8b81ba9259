package routing

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/internal/phrase"
)

// input follows the kernel's ip_route_input and ip6_forward.
func (a *attempt) input(p Packet) Decision {
	p.Out = ""
	if p.In == "lo" { // It was routed when it was sent.
		return Decision{Verdict: Local}
	}
	if d, martian := a.martian(p); martian {
		return d
	}
	if p.Dst == limitedBroadcast {
		return Decision{Verdict: Broadcast}
	}
	d := a.lookup(p)
	if d.Verdict == Undecided || p.Dst.Is6() && d.Verdict != Send {
		return d
	}
	if d.Verdict != Local && d.Verdict != Broadcast {
		on, sysctl, known := a.state.Forwards(p.In, p.Dst.Is6())
		if !on && (known || a.guess("%s was not saved", sysctl)) {
			reason := phrase.F("%s is 0", sysctl)
			return Decision{Verdict: ForwardingOff, Rule: d.Rule, Route: d.Route, Sysctl: sysctl, Reason: reason}
		}
	}
	switch {
	case d.Verdict.Drops():
		return d
	case p.Dst.Is4():
		return a.checkSource(p, d)
	case p.Src.IsLinkLocalUnicast() || p.Src.IsUnspecified():
		reason := phrase.F("a packet from %s is never forwarded", p.Src)
		return Decision{Verdict: Martian, Rule: d.Rule, Route: d.Route, Reason: reason}
	}
	return d
}

func (a *attempt) martian(p Packet) (Decision, bool) {
	d := Decision{Verdict: Martian}
	loopback := p.Src.IsLoopback() || p.Dst.IsLoopback()
	lacksSource := p.Src == netip.IPv4Unspecified() && p.Dst != limitedBroadcast // only DHCP may send from 0.0.0.0
	switch {
	case p.Src.IsMulticast(), p.Src == limitedBroadcast, lacksSource:
		d.Reason = phrase.F("%s is no valid source", p.Src)
	case p.Dst.IsUnspecified():
		d.Reason = phrase.F("%s is no valid destination", p.Dst)
	case loopback && p.Dst.Is6():
		d.Reason = phrase.F("a loopback address may not arrive on %s", p.In)
	case loopback && !a.enabled(p.In, "route_localnet"):
		d.Reason = phrase.F("a loopback address may not arrive on %s", p.In)
		d.Sysctl = host.IfaceSysctl(p.In, "route_localnet", false)
	}
	return d, !d.Reason.IsZero()
}

func (a *attempt) enabled(iface, setting string) bool {
	value, known := a.state.IPv4Conf(iface, setting)
	return value != 0 || !known && a.guess("%s was not saved", host.IfaceSysctl(iface, setting, false))
}

// The modes of rp_filter.
const (
	rpOff = iota
	rpStrict
	rpLoose
)

func (a *attempt) rpFilter(iface string) int {
	mode, known := a.state.IPv4Conf(iface, "rp_filter")
	for !known && mode < rpLoose && a.guess("%s was not saved", host.IfaceSysctl(iface, "rp_filter", false)) {
		mode++
	}
	return mode
}

// checkSource follows the kernel's fib_validate_source, for a packet that would otherwise get the decision d.
func (a *attempt) checkSource(p Packet, d Decision) Decision {
	back := a.routeBack(p, d)
	mode := a.rpFilter(p.In)
	drop := Decision{Rule: d.Rule, Route: d.Route, Reverse: back.Route}
	switch {
	case back.Verdict == Undecided && (mode != rpOff || a.state.Holder(p.Src) != nil):
		return back
	case a.isMartianSource(p, back, mode):
		drop.Verdict, drop.Reason = Martian, phrase.F("its source %s is a broadcast address", p.Src)
		if back.Verdict == Local {
			drop.Reason = phrase.F("its source %s is the host's own", p.Src)
			drop.Sysctl = host.IfaceSysctl(p.In, "accept_local", false)
		}
		return drop
	case mode == rpOff, !back.Verdict.Drops() && hasNexthopOn(back.Route, p.In):
		return d
	case back.Verdict.Drops():
		drop.Reason, drop.Reverse = phrase.F("there is no route back to %s", p.Src), nil
	case mode == rpStrict:
		drop.Reason = phrase.F("it arrived on %s, and the route back to %s is %s", p.In, p.Src, back.Route)
	case !a.hasIPv4(p.In):
		drop.Reason = phrase.F("it arrived on %s, which has no IPv4 address, and the route back to %s is %s",
			p.In, p.Src, back.Route)
	default:
		return d
	}
	drop.Verdict, drop.Strict, drop.Sysctl = RPFilter, mode == rpStrict, host.IfaceSysctl(p.In, "rp_filter", false)
	if own, _ := a.state.Sysctl(drop.Sysctl); own != mode {
		drop.Sysctl = host.IfaceSysctl("all", "rp_filter", false)
	}
	return drop
}

// routeBack routes a reply, as if it came in by the way that the packet goes out.
func (a *attempt) routeBack(p Packet, d Decision) Decision {
	reply := Packet{
		Src: p.Dst, Dst: p.Src, In: "lo", Proto: p.Proto, SrcPort: p.DstPort, DstPort: p.SrcPort, MarkKnown: WholeMark,
	}
	if d.Verdict == Broadcast {
		reply.Src = netip.IPv4Unspecified()
	}
	if !a.v4.hasOwnRules() {
		return a.lookup(reply)
	}
	if d.Verdict == Send {
		reply.In = d.Hops[a.pick(len(d.Hops))].Iface
	}
	if a.enabled(p.In, "src_valid_mark") {
		reply.Mark, reply.MarkKnown = p.Mark, p.MarkKnown
	}
	return a.lookup(reply)
}

func (a *attempt) isMartianSource(p Packet, back Decision, mode int) bool {
	if back.Verdict != Local && back.Verdict != Broadcast {
		return false
	}
	if back.Verdict == Local && a.enabled(p.In, "accept_local") {
		return false
	}
	// Without rp_filter the kernel may take a short cut, and refuse only the addresses of its links.
	certain := mode != rpOff || back.Verdict == Local && a.state.Holder(p.Src) != nil
	return certain || a.guess("whether the kernel checks a source such as %s depends on its version and past routes", p.Src)
}

func hasNexthopOn(route *host.Route, iface string) bool {
	return slices.ContainsFunc(route.Nexthops, func(hop host.Nexthop) bool { return hop.Iface == iface })
}

func (a *attempt) hasIPv4(iface string) bool {
	link := a.state.Link(iface)
	if link == nil {
		return a.guess("the addresses of %s were not saved", iface)
	}
	return slices.ContainsFunc(link.Addrs, func(addr netip.Prefix) bool { return addr.Addr().Is4() })
}
