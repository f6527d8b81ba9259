// Package firewall reads saved iptables, ipset and nftables rules into one model, and walks a packet through them as
// the kernel does. What cannot be decided is "maybe": the walk follows both branches and never guesses. It does no I/O.
package firewall

import (
	"net/netip"

	"synpath/capture/host"
	"synpath/capture/packet"
)

// Trip is one packet's passage through one host.
type Trip struct {
	Packet // as it came in, or as its socket sent it
	Entry  Entry
	// In is the interface that received it, as the IP stack sees it: the bridge, if it came by a bridge's port.
	// "" is unknown. It is ignored for Sent.
	In string
	// InPort and OutPort are the bridge ports by which it came and by which it would leave, or "" if there is none or
	// it is unknown.
	InPort, OutPort string
	// BridgeNetfilter is bridge-nf-call-iptables, or -ip6tables for an IPv6 packet.
	BridgeNetfilter bool
	// IPVS is the backend that IPVS chose, if it took the packet. No rule is blamed for that rewrite.
	IPVS netip.AddrPort
	// Network answers the questions about routes. If it is nil, every answer is unknown.
	Network Network
	Seen    Seen
}

// Entry is how a packet enters the walk. Routing decides the rest: input, forward, output, or output looped back.
type Entry uint8

// The entries.
const (
	Received Entry = iota // in a frame addressed to this host
	Bridged               // on a port of the bridge Trip.In, in a frame addressed to another machine
	Sent                  // by a socket of this host
)

// Packet is what rules can test. A zero value is unknown, unless its comment says otherwise.
type Packet struct {
	// Src and Dst may lack the address, the port or both. With no address at all, the packet is taken for IPv4.
	Src, Dst           netip.AddrPort
	Proto              uint8 // packet.ProtoICMPv6 for ICMPv6
	TCPFlags           packet.TCPFlags
	HasICMP            bool
	ICMPType, ICMPCode uint8
	Length             uint16 // of the IP packet
	TTL                uint8
	SrcMAC             packet.MAC
	// Mark is the mark with which it enters. Zero is no mark; set MarkUnknown where eBPF or a tunnel may have set one.
	Mark        uint32
	MarkUnknown bool
	Conn        Conn
}

// Conn is what conntrack makes of a packet. The zero Conn is the first packet of a connection, which alone meets the
// nat chains.
type Conn struct {
	State   ConnState
	IsReply bool
	// Untracked is for a packet that conntrack passes over by itself, as it does NDP.
	Untracked bool
	// Original and Reply are the conntrack entry's tuples, by which a later packet is translated. If they are missing,
	// the packet is not translated, and whether the connection has NAT is unknown.
	Original, Reply host.Tuple
	// Zone is the entry's, which is Final.Zone of the connection's first packet. If it is nil, any zone finds the entry.
	Zone *Zone
}

// ConnState is a conntrack state. Whether a rule leaves a packet untracked, the walk finds out.
type ConnState uint8

// The states.
const (
	New ConnState = iota
	Established
	Related
	Invalid
	UnknownState
)

// Seen is what the packet was seen to do. It decides the matches that the rules alone leave open. The zero Seen is for
// a made-up packet.
type Seen struct {
	// Fate is one of Left, Delivered (a socket answered), Rejected, Dropped, or Undecided for no claim. Dropped means
	// that it neither left nor got an answer, though the capture would have shown that. A reject agrees with Dropped,
	// as ICMP errors are rate-limited.
	Fate Fate
	// Src and Dst are its addresses after all NAT on this host, from a capture or from conntrack. Either may be zero.
	Src, Dst netip.AddrPort
	// Out is the interface by which it left, as the IP stack sees it. It overrides Network's route.
	Out string
	// Answer is the error that it got, for Rejected. Zero is any.
	Answer Answer
	// Counted means that the packet passed before the rules were saved, and after the earlier dump if there is one, so
	// that a rule whose counter did not move did not match it.
	Counted bool
}

// Answer is what a reject sends: a TCP reset, or an ICMP error of the packet's own IP version.
type Answer struct {
	Reset      bool
	Type, Code uint8
}

// Network is a host's routes and addresses.
type Network interface {
	// Route looks up a route. It applies no rp_filter and ignores whether forwarding is on.
	Route(q RouteQuery) Route
	// AddrType classifies an address by the local routing table. If iface is not "", an address of another interface
	// is Unicast.
	AddrType(addr netip.Addr, iface string) AddrType
	// Address returns the address of iface that masquerade would use toward a destination, or the zero Addr.
	// With no destination, it is the interface's first.
	Address(iface string, toward netip.Addr) netip.Addr
	// IsBridge reports whether an interface is a bridge.
	IsBridge(iface string) bool
}

// RouteQuery is the key of a route lookup. Src and the ports may be zero.
type RouteQuery struct {
	Src, Dst netip.AddrPort
	Proto    uint8
	In       string // "" for a lookup on behalf of the host itself
	Mark     uint32
}

// Route is the result of a lookup. The zero Route is unknown.
type Route struct {
	Type   AddrType // Unreachable if there is no route
	Ifaces []string // of each next hop
}

// AddrType is the kernel's type of a route or an address.
type AddrType uint8

// The types, numbered as the kernel does.
const (
	UnknownType AddrType = iota
	Unicast
	Local
	Broadcast
	Anycast
	Multicast
	Blackhole
	Unreachable
	Prohibit
)
