package host

import (
	"fmt"
	"net/netip"
	"strings"
)

// Route is an entry of a routing table.
type Route struct {
	// Type is "unicast", "local", "broadcast", "anycast", "multicast", "blackhole", "unreachable", "prohibit" or "throw".
	Type     string
	Dst      netip.Prefix // 0.0.0.0/0 or ::/0 for a default route
	From     netip.Prefix // of a source-specific IPv6 route
	TOS      string
	Table    string // "main", "local", "default", a number, or its name on that host
	Protocol string // "kernel", "bird", "dhcp"...
	Scope    Scope
	Metric   uint32
	Pref     int // IPv6 router preference: -1, 0 or 1
	MTU      int // 0 if the route sets none
	Src      netip.Addr
	// Nexthops has several entries for a multipath route. It is empty for a route that leads nowhere, and for one
	// that was saved with only the id of a nexthop object.
	Nexthops []Nexthop
}

// Nexthop is one way out of a Route.
type Nexthop struct {
	Iface   string
	Gateway netip.Addr // invalid if the destination is on the link
	Dead    bool
}

// Scope is how far an address or route reaches. Larger is nearer.
type Scope uint8

// The scopes that have a name.
const (
	ScopeGlobal Scope = 0
	ScopeSite   Scope = 200
	ScopeLink   Scope = 253
	ScopeHost   Scope = 254
)

// String returns the route much as ip route prints it.
func (r *Route) String() string {
	var w words
	w.add(r.Type != "unicast" && r.Type != "", r.Type)
	w.add(r.Dst.Bits() == 0, "default")
	w.add(r.Dst.Bits() != 0, prefixText(r.Dst))
	w.add(r.From.IsValid(), "from", prefixText(r.From))
	for _, hop := range r.Nexthops {
		w.add(len(r.Nexthops) > 1, "nexthop")
		w.add(hop.Gateway.IsValid(), "via", hop.Gateway)
		w.add(hop.Iface != "", "dev", hop.Iface)
	}
	w.add(r.Table != "main" && r.Table != "", "table", r.Table)
	w.add(r.Src.IsValid(), "src", r.Src)
	w.add(r.Metric != 0, "metric", r.Metric)
	w.add(r.MTU != 0, "mtu", r.MTU)
	return strings.Join(w, " ")
}

// Rule is a routing policy rule. A selector with the zero value matches every packet.
type Rule struct {
	Priority           uint32
	Not                bool
	From, To           netip.Prefix
	In, Out            string
	Mark, MarkMask     uint32
	Proto              uint8
	SrcPorts, DstPorts PortRange
	// Other holds the selectors that have no field here, as in "uidrange 0-99" or "tos 0x10".
	Other []string

	Action string // "lookup", "goto", "nop", "blackhole", "unreachable" or "prohibit"
	Table  string
	Goto   uint32
	// MinPrefixLen is one more than suppress_prefixlength: a route with a shorter prefix is ignored.
	MinPrefixLen int
	// SuppressGroup ignores a route by way of a link in this group.
	SuppressGroup string
}

// PortRange includes both its ends.
type PortRange struct{ First, Last uint16 }

func (p PortRange) String() string {
	if p.First == p.Last {
		return fmt.Sprint(p.First)
	}
	return fmt.Sprint(p.First, "-", p.Last)
}

// String returns the rule much as ip rule prints it.
func (r *Rule) String() string {
	w := words{fmt.Sprint(r.Priority, ":")}
	w.add(r.Not, "not")
	w.add(!r.From.IsValid(), "from all")
	w.add(r.From.IsValid(), "from", prefixText(r.From))
	w.add(r.To.IsValid(), "to", prefixText(r.To))
	w.add(r.MarkMask != 0, "fwmark", strings.TrimSuffix(fmt.Sprintf("%#x/%#x", r.Mark, r.MarkMask), "/0xffffffff"))
	w.add(r.In != "", "iif", r.In)
	w.add(r.Out != "", "oif", r.Out)
	w.add(r.Proto != 0, "ipproto", r.Proto)
	w.add(r.SrcPorts != PortRange{}, "sport", r.SrcPorts)
	w.add(r.DstPorts != PortRange{}, "dport", r.DstPorts)
	w = append(append(w, r.Other...), r.Action)
	w.add(r.Table != "", r.Table)
	w.add(r.Action == "goto", r.Goto)
	w.add(r.MinPrefixLen != 0, "suppress_prefixlength", r.MinPrefixLen-1)
	w.add(r.SuppressGroup != "", "suppress_ifgroup", r.SuppressGroup)
	return strings.Join(w, " ")
}

type words []string

func (w *words) add(wanted bool, values ...any) {
	if !wanted {
		return
	}
	for _, value := range values {
		*w = append(*w, fmt.Sprint(value))
	}
}

func prefixText(p netip.Prefix) string {
	if p.IsSingleIP() {
		return p.Addr().String()
	}
	return p.String()
}

// LastAddr returns the highest address of a prefix.
func LastAddr(prefix netip.Prefix) netip.Addr {
	octets := prefix.Addr().AsSlice()
	for bit := max(prefix.Bits(), 0); bit < 8*len(octets); bit++ {
		octets[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(octets)
	return last
}
