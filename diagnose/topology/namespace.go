package topology

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
	"synpath/internal/phrase"
)

// Namespace is one network stack: a host's own, or that of a pod or container on it.
type Namespace struct {
	Index   int // in Network.Namespaces, and the same in every copy
	Name    phrase.Text
	Host    *capture.Host
	Inner   *capture.Namespace // nil for the host's own
	Sources []*capture.Source
	State   *host.State   // nil if it was not saved
	Node    *cluster.Node // nil unless it is a known node's own
	// Edited means that Network.With changed it, so that it is no longer what the captures saw.
	Edited bool

	derived
}

// derived is what is worked out from a namespace's state when it is first needed.
type derived struct {
	ruleset           *firewall.Ruleset
	ruleProblems      []string
	router            *routing.Router
	mentions          map[string]bool
	hasProxy, seesAll *bool
	drops             map[netip.AddrPort][]*host.Drop
	connections       map[netip.AddrPort][]*host.Connection
}

func nameOf(ns *Namespace) phrase.Text {
	if ns.Inner != nil {
		return phrase.F("%s on %s", ns.ShortName(), ns.Host.Name)
	}
	return phrase.Value(ns.Host.Name)
}

// HasRules reports whether the firewall was saved.
func (ns *Namespace) HasRules() bool {
	if ns.State == nil {
		return false
	}
	dump := ns.State.Firewall
	return dump.IPTables != nil || dump.IP6Tables != nil || dump.NFT != nil
}

// Rules returns the firewall. The namespace must have state.
func (ns *Namespace) Rules() *firewall.Ruleset {
	if ns.ruleset == nil {
		ns.ruleset, ns.ruleProblems = firewall.Parse(ns.State.Firewall, ns.State.FirewallBefore)
	}
	return ns.ruleset
}

// RuleProblems says what could not be read of the firewall, if Rules has been called.
func (ns *Namespace) RuleProblems() []string { return ns.ruleProblems }

// Router returns the routes and policy rules.
func (ns *Namespace) Router() *routing.Router {
	if ns.router == nil {
		ns.router = routing.New(ns.State)
	}
	return ns.router
}

// WaysTo returns the ways out for the namespace's own packets to an address.
func (ns *Namespace) WaysTo(addr netip.Addr) []routing.Hop {
	return ns.Router().Lookup(routing.Packet{Dst: addr}).Hops
}

// Routes returns the saved routes, if there are any.
func (ns *Namespace) Routes() []host.Route {
	if ns.State == nil {
		return nil
	}
	return ns.State.Routes
}

// DefaultHops returns the next hops of the default routes, in all tables.
func (ns *Namespace) DefaultHops() (hops []host.Nexthop) {
	for _, route := range ns.Routes() {
		if route.Dst.Bits() == 0 {
			hops = append(hops, route.Nexthops...)
		}
	}
	return hops
}

// Holds reports whether an address is the namespace's own.
func (ns *Namespace) Holds(addr netip.Addr) bool { return ns.State.Owns(addr) }

// HasMAC reports whether one of its links has a MAC.
func (ns *Namespace) HasMAC(mac packet.MAC) bool {
	return slices.ContainsFunc(ns.Links(), func(link host.Link) bool { return link.MAC == mac })
}

// Connections returns the conntrack entries that have an endpoint as their client, before or after NAT.
func (ns *Namespace) Connections(client netip.AddrPort) []*host.Connection {
	if ns.connections == nil && ns.State != nil {
		ns.connections = map[netip.AddrPort][]*host.Connection{}
		for i := range ns.State.Conntrack {
			c := &ns.State.Conntrack[i]
			ns.connections[c.Original.Src] = append(ns.connections[c.Original.Src], c)
			if c.Reply.Dst != c.Original.Src {
				ns.connections[c.Reply.Dst] = append(ns.connections[c.Reply.Dst], c)
			}
		}
	}
	return ns.connections[client]
}

// Drops returns the kernel's records of the packets that it dropped from or to an endpoint.
func (ns *Namespace) Drops(end netip.AddrPort) []*host.Drop {
	if ns.drops == nil && ns.State != nil {
		ns.drops = map[netip.AddrPort][]*host.Drop{}
		for i := range ns.State.Drops {
			drop := &ns.State.Drops[i]
			ns.drops[drop.Src] = append(ns.drops[drop.Src], drop)
			ns.drops[drop.Dst] = append(ns.drops[drop.Dst], drop)
		}
	}
	return ns.drops[end]
}

// The sysctls of the conntrack table's size.
const (
	ConntrackCount = "net.netfilter.nf_conntrack_count"
	ConntrackMax   = "net.netfilter.nf_conntrack_max"
)

const (
	// conntrackFullPercent allows for entries that time out between a drop and the reading of the count.
	conntrackFullPercent = 99
	// ConntrackHighPercent is a use from which a burst of connections can fill the table.
	ConntrackHighPercent = 80
)

// ConntrackUse returns the share of the table that is in use, in percent, or 0 if it is unknown.
func (ns *Namespace) ConntrackUse() int {
	count, _ := ns.State.Sysctl(ConntrackCount)
	limit, _ := ns.State.Sysctl(ConntrackMax)
	if limit <= 0 {
		return 0
	}
	return int(int64(count) * 100 / int64(limit))
}

// ConntrackOverflowed tells a full table from a clash of two entries, which raises insert_failed along with drop.
func (ns *Namespace) ConntrackOverflowed() bool {
	drops, known := ns.State.Growth(host.ConntrackDrop)
	if !known {
		return ns.ConntrackUse() >= conntrackFullPercent
	}
	clashes, _ := ns.State.Growth(host.ConntrackInsertFailed)
	evicted, _ := ns.State.Growth(host.ConntrackEarlyDrop)
	return drops > clashes && (evicted > 0 || ns.ConntrackUse() >= ConntrackHighPercent)
}
