package routing

import (
	"net/netip"

	"synpath/capture/host"
	"synpath/internal/phrase"
)

// Router routes packets as one host would. It is safe for concurrent use.
type Router struct {
	state  *host.State
	v4, v6 family
}

// family is the routing of IPv4 or of IPv6.
type family struct {
	tables map[string]*table
	rules  []host.Rule
	// allTables is false where the routes were saved without "table all".
	allTables bool
	// missing, if set, says which state was not saved. No decision is possible without it.
	missing phrase.Text
}

// New returns the router of a host. With a nil state, or one without routes, every decision is Undecided.
func New(state *host.State) *Router {
	if state == nil {
		state = new(host.State)
	}
	return &Router{state, newFamily(state, state.Rules, false), newFamily(state, state.Rules6, true)}
}

func newFamily(state *host.State, rules []host.Rule, ipv6 bool) family {
	f := family{tables: map[string]*table{}, rules: rules}
	for i := range state.Routes {
		if route := &state.Routes[i]; route.Dst.IsValid() && route.Dst.Addr().Is6() == ipv6 {
			f.add(route)
		}
	}
	if len(f.tables) == 0 && (ipv6 || state.Routes == nil) {
		f.missing = phrase.F("its routes were not saved")
	}
	if f.allTables = f.tables["local"] != nil; !f.allTables {
		f.addLocalRoutes(state.Links, ipv6)
		if state.Links == nil {
			f.missing = phrase.F("its addresses were not saved")
		}
	}
	if len(rules) == 0 {
		f.assumeDefaultRules(ipv6)
	}
	return f
}

func (f *family) add(route *host.Route) {
	name := route.Table
	if name == "" {
		name = "main"
	}
	if f.tables[name] == nil {
		f.tables[name] = &table{routes: map[netip.Prefix][]*host.Route{}}
	}
	f.tables[name].add(route)
}

// addLocalRoutes rebuilds the table that the kernel derives from the addresses.
func (f *family) addLocalRoutes(links []host.Link, ipv6 bool) {
	for i := range links {
		link := &links[i]
		add := func(kind string, addr netip.Addr, bits int) {
			dst, _ := addr.Prefix(bits)
			f.add(&host.Route{Type: kind, Dst: dst, Table: "local", Nexthops: []host.Nexthop{{Iface: link.Name}}})
		}
		for _, prefix := range link.Addrs {
			switch addr := prefix.Addr(); {
			case addr.Is6() != ipv6:
			case link.Loopback && !ipv6:
				add("local", addr, prefix.Bits())
			case !ipv6 && prefix.Bits() < 31:
				add("broadcast", host.LastAddr(prefix), addr.BitLen())
				fallthrough
			default:
				add("local", addr, addr.BitLen())
			}
		}
	}
}

// assumeDefaultRules stands in for rules that were not saved. That is right only if no other table has routes.
func (f *family) assumeDefaultRules(ipv6 bool) {
	f.rules = []host.Rule{{Action: "lookup", Table: "local"}, {Priority: 32766, Action: "lookup", Table: "main"}}
	if !ipv6 {
		f.rules = append(f.rules, host.Rule{Priority: 32767, Action: "lookup", Table: "default"})
	}
	for name := range f.tables {
		if !isStandardTable(name) {
			f.missing = phrase.F("it has several routing tables, and its policy rules were not saved")
		}
	}
}

func (r *Router) family(addr netip.Addr) *family {
	if addr.Is6() {
		return &r.v6
	}
	return &r.v4
}

// Route decides what the host does with a packet, with its checks of forwarding and of the source if the packet arrived.
func (r *Router) Route(p Packet) Decision {
	if reason := r.prepare(&p); !reason.IsZero() {
		return Decision{Reason: reason}
	}
	return r.decide(func(a *attempt) Decision {
		if p.In == "" {
			return a.output(p)
		}
		return a.input(p)
	})
}

// Lookup consults only the policy rules and the tables, as the rpfilter match and nftables' fib do.
func (r *Router) Lookup(p Packet) Decision {
	if reason := r.prepare(&p); !reason.IsZero() {
		return undecided(reason)
	}
	return r.decide(func(a *attempt) Decision { return a.lookup(p) })
}

// prepare names the link that routing sees as the packet's way in, or says why the packet cannot be routed.
func (r *Router) prepare(p *Packet) (reason phrase.Text) {
	hasZone := p.Dst.Zone() != "" || p.Src.Zone() != ""
	arrivedWithoutSource := p.In != "" && !p.Src.IsValid()
	switch {
	case !p.Dst.IsValid() || hasZone || arrivedWithoutSource:
		return phrase.F("the packet's addresses are not known")
	case p.Src.IsValid() && p.Src.Is6() != p.Dst.Is6():
		return phrase.F("the packet's addresses are of different families")
	case p.Dst.IsMulticast():
		return phrase.F("multicast routing is not followed")
	}
	const maxMasterDepth = 4 // a port of a bond in a bridge in a VRF
	for range maxMasterDepth {
		link := r.state.Link(p.In)
		if link == nil || link.Master == "" {
			break
		}
		if link.MasterKind == "vrf" || link.MasterKind == "openvswitch" {
			return phrase.F("%s belongs to %s (%s), which is not followed", link.Name, link.Master, link.MasterKind)
		}
		p.In = link.Master
	}
	return r.family(p.Dst).missing
}

func (a *attempt) output(p Packet) Decision {
	if p.Dst == limitedBroadcast {
		return Decision{Verdict: Broadcast}
	}
	if p.Dst.Is6() && p.Dst.IsLinkLocalUnicast() && p.Out == "" {
		return undecided(phrase.F("the link of a link-local destination is not known"))
	}
	d := a.lookupForSocket(p)
	if d.Verdict == Send && !p.Src.IsValid() && p.Dst.Is4() && d.Hops[0].Src.IsValid() {
		// connect routes again once it has a source, which a policy rule may ask for.
		p.Src = d.Hops[a.pick(len(d.Hops))].Src
		if again := a.lookupForSocket(p); again.Route != d.Route || again.Verdict != Send {
			for i := range again.Hops {
				again.Hops[i].Src = p.Src
			}
			return again
		}
	}
	return d
}

func (a *attempt) lookupForSocket(p Packet) Decision {
	d := a.lookup(p)
	if d.Verdict.Drops() && p.Out != "" && p.Dst.Is4() {
		// A socket that is bound to a link takes a destination without a route to be on that link.
		return Decision{Verdict: Send, Hops: []Hop{a.hop(&host.Route{Scope: host.ScopeLink}, host.Nexthop{Iface: p.Out}, p.Dst)}}
	}
	return d
}

// pick guesses which hop of a multipath route the kernel takes.
func (a *attempt) pick(hops int) int {
	for i := range hops - 1 {
		if a.guess("the kernel picks one of several next hops by a hash") {
			return i
		}
	}
	return hops - 1
}

var limitedBroadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// AddrType returns an address's type for the addrtype match and nftables' fib type: "local", "unicast", "broadcast",
// "anycast" or "multicast", or "" if it cannot be told. With iface, only that link's addresses are local.
func (r *Router) AddrType(addr netip.Addr, iface string) string {
	local := r.family(addr).tables["local"]
	switch {
	case addr.IsMulticast():
		return "multicast"
	case addr == limitedBroadcast || addr == netip.IPv4Unspecified():
		return "broadcast"
	case !addr.IsValid() || addr.Zone() != "" || local == nil && r.state.Links == nil:
		return ""
	}
	for routes := range local.matches(addr) {
		for _, route := range routes {
			if iface == "" || len(route.Nexthops) > 0 && route.Nexthops[0].Iface == iface {
				return route.Type
			}
			if addr.Is4() { // Only the first route counts, even if another link has the address too.
				return "unicast"
			}
		}
	}
	return "unicast"
}
