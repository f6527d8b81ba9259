// Package host reads the saved state of one Linux host: the output of ip, iptables-save, nft, conntrack and the like.
package host

import (
	"net/netip"

	"synpath/capture/packet"
)

// State is one host's network configuration and counters. Any part may be missing.
type State struct {
	Links     []Link
	Conntrack []Connection
	Firewall  FirewallDump
	// FirewallBefore is from the start of the capture, for its counters.
	FirewallBefore FirewallDump
}

// Link is a network interface.
type Link struct {
	Index  int
	Name   string
	Kind   string // "bridge", "veth", "vxlan"...; "" for a physical one
	Master string // the bridge or bond that it is a port of
	MAC    packet.MAC
	MTU    int
	Addrs  []netip.Prefix // each address with its subnet's length
}

// Connection is a conntrack entry. For ICMP, the source port of Original and the destination port of Reply hold the id.
type Connection struct {
	Proto           uint8
	Original, Reply Tuple
	State           string // TCP's
	Unreplied       bool
}

// Tuple is one direction of a Connection.
type Tuple struct {
	Src, Dst netip.AddrPort
}

// FirewallDump holds rule sets as their tools print them.
type FirewallDump struct {
	IPTables, IP6Tables []byte // iptables-save -c, of both back ends, one after the other
	NFT                 []byte // nft -j list ruleset
	IPSet               []byte // ipset save
}
