package routing

import (
	"fmt"
	"net/netip"
	"slices"

	"synpath/capture/host"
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
		if !on && (known || a.guess(sysctl+" was not saved")) {
			return Decision{Verdict: ForwardingOff, Rule: d.Rule, Route: d.Route, Sysctl: sysctl, Why: sysctl + " is 0"}
		}
	}
	switch {
	case d.Verdict.Drops():
		return d
	case p.Dst.Is4():
		return a.checkSource(p, d)
	case p.Src.IsLinkLocalUnicast() || p.Src.IsUnspecified():
		return Decision{Verdict: Martian, Rule: d.Rule, Route: d.Route, Why: fmt.Sprintf("a packet from %s is never forwarded", p.Src)}
	}
	return d
}

func (a *attempt) martian(p Packet) (Decision, bool) {
	d := Decision{Verdict: Martian}
	switch loopback := p.Src.IsLoopback() || p.Dst.IsLoopback(); {
	case p.Src.IsMulticast(), p.Src == limitedBroadcast, p.Src == netip.IPv4Unspecified() && p.Dst != limitedBroadcast:
		d.Why = fmt.Sprintf("%s is no valid source", p.Src)
	case p.Dst.IsUnspecified():
		d.Why = fmt.Sprintf("%s is no valid destination", p.Dst)
	case loopback && p.Dst.Is6():
		d.Why = "a loopback address may not arrive on " + p.In
	case loopback && !a.enabled(p.In, "route_localnet"):
		d.Why, d.Sysctl = "a loopback address may not arrive on "+p.In, host.IfaceSysctl(p.In, "route_localnet", false)
	}
	return d, d.Why != ""
}

func (a *attempt) enabled(iface, setting string) bool {
	value, known := a.state.IPv4Conf(iface, setting)
	return value != 0 || !known && a.guess(host.IfaceSysctl(iface, setting, false)+" was not saved")
}

// The modes of rp_filter.
const (
	off = iota
	strict
	loose
)

func (a *attempt) rpFilter(iface string) int {
	mode, known := a.state.IPv4Conf(iface, "rp_filter")
	for !known && mode < loose && a.guess(host.IfaceSysctl(iface, "rp_filter", false)+" was not saved") {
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
	case back.Verdict == Undecided && (mode != off || a.state.Holder(p.Src) != nil):
		return back
	case a.isMartianSource(p, back, mode):
		drop.Verdict, drop.Why = Martian, fmt.Sprintf("its source %s is a broadcast address", p.Src)
		if back.Verdict == Local {
			drop.Why, drop.Sysctl = fmt.Sprintf("its source %s is the host's own", p.Src), host.IfaceSysctl(p.In, "accept_local", false)
		}
		return drop
	case mode == off, !back.Verdict.Drops() && uses(back.Route, p.In):
		return d
	case back.Verdict.Drops():
		drop.Why, drop.Reverse = fmt.Sprintf("there is no route back to %s", p.Src), nil
	case mode == strict:
		drop.Why = fmt.Sprintf("it arrived on %s, and the route back to %s is %s", p.In, p.Src, back.Route)
	case !a.hasIPv4(p.In):
		drop.Why = fmt.Sprintf("it arrived on %s, which has no IPv4 address, and the route back to %s is %s", p.In, p.Src, back.Route)
	default:
		return d
	}
	drop.Verdict, drop.Strict, drop.Sysctl = RPFilter, mode == strict, host.IfaceSysctl(p.In, "rp_filter", false)
	if own, _ := a.state.Sysctl(drop.Sysctl); own != mode {
		drop.Sysctl = host.IfaceSysctl("all", "rp_filter", false)
	}
	return drop
}

// routeBack routes a reply, as if it came in by the way that the packet goes out.
func (a *attempt) routeBack(p Packet, d Decision) Decision {
	reply := Packet{Src: p.Dst, Dst: p.Src, In: "lo", Proto: p.Proto, SrcPort: p.DstPort, DstPort: p.SrcPort, MarkKnown: WholeMark}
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
	if back.Verdict != Local && back.Verdict != Broadcast || back.Verdict == Local && a.enabled(p.In, "accept_local") {
		return false
	}
	// Without rp_filter the kernel may take a short cut, and refuse only the addresses of its links.
	certain := mode != off || back.Verdict == Local && a.state.Holder(p.Src) != nil
	return certain || a.guess("whether the kernel checks a source such as "+p.Src.String()+" depends on its version and past routes")
}

func uses(route *host.Route, iface string) bool {
	return slices.ContainsFunc(route.Nexthops, func(hop host.Nexthop) bool { return hop.Iface == iface })
}

func (a *attempt) hasIPv4(iface string) bool {
	link := a.state.Link(iface)
	if link == nil {
		return a.guess("the addresses of " + iface + " were not saved")
	}
	return slices.ContainsFunc(link.Addrs, func(addr netip.Prefix) bool { return addr.Addr().Is4() })
}
