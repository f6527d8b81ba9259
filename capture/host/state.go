// Package host reads the saved state of one Linux host: the output of ip, iptables-save, nft, conntrack and the like.
package host

import (
	"net/netip"
	"sync"

	"synpath/capture/packet"
)

// State is the configuration and counters of one network namespace. Any part may be missing: a nil slice or map was not saved,
// or could not be read, while an empty one was saved and holds nothing. A State must not change once a method has been
// called on it.
type State struct {
	Links      []Link
	Routes     []Route // of every table and both families, in the kernel's order
	Rules      []Rule  // IPv4 policy rules, by priority
	Rules6     []Rule
	Neighbours []Neighbour
	FDB        []FDBEntry
	IPsec      []IPsecPolicy
	// WireGuard is from the end of the capture, and WireGuardBefore from its start. So are the Attachments.
	WireGuard, WireGuardBefore     []WireGuard
	Attachments, AttachmentsBefore []Attachment
	// Sysctls are named as sysctl prints them: net.ipv4.conf.flannel/1.rp_filter.
	Sysctls  map[string]string
	Resolver *Resolver
	// Listeners are those of this network namespace alone.
	Listeners []Listener
	// ListenersProto is set if the sockets of only this protocol were saved.
	ListenersProto uint8
	Conntrack      []Connection
	IPVS           []VirtualService
	IPVSConns      []IPVSConnection
	// Counters are from the end of the capture, and CountersBefore from its start.
	Counters, CountersBefore Counters
	// Drops is not nil if the kernel's drop reasons were recorded. Some drops have no reason, and leave no record.
	Drops    []Drop
	Firewall FirewallDump
	// FirewallBefore is from the start of the capture, for its counters.
	FirewallBefore FirewallDump

	indexOnce sync.Once
	index     linkIndex
}

// Link is a network interface.
type Link struct {
	Index  int
	Name   string
	Kind   string // "bridge", "veth", "vxlan"...; "" for a physical one, or if !Detailed
	Master string // the bridge or bond that it is a port of
	MAC    packet.MAC
	MTU    int
	Addrs  []netip.Prefix // each address with its subnet's length
	// AddrInfo, where it is set, says more about each of Addrs.
	AddrInfo []AddrInfo
	Group    string

	Down      bool // administratively
	NoCarrier bool
	Loopback  bool
	NoARP     bool

	// Parent is the link that this one rides on, or a veth's other end, if that is in the same namespace.
	Parent string
	// PeerElsewhere means that the other end is in another namespace, such as a pod's, and has PeerIndex there.
	PeerElsewhere bool
	PeerIndex     int

	// Detailed means that the link was saved with ip -d. The fields below are valid only then.
	Detailed   bool
	MasterKind string // "bridge", "bond", "vrf", "openvswitch"
	// PortState is a bridge port's: "forwarding", "blocking"... Hairpin and Isolated are known only if it is set.
	PortState         string
	Hairpin, Isolated bool
	// CallsIPTables and CallsIP6Tables are a bridge's own switches. See State.BridgeFilters.
	CallsIPTables, CallsIP6Tables bool
	VLAN                          uint16
	Mode                          string // a macvlan's: "bridge", "private", "vepa"...
	Tunnel                        *Tunnel
}

// AddrInfo is what source address selection needs to know of an address.
type AddrInfo struct {
	Scope      Scope
	Secondary  bool // IPv4
	Temporary  bool // IPv6
	Deprecated bool
	Tentative  bool // not usable: duplicate address detection is running, or has failed
}

// Tunnel is how a link encapsulates.
type Tunnel struct {
	Kind          packet.TunnelKind
	VNI           uint32
	Port          uint16     // the UDP destination port
	Local, Remote netip.Addr // invalid if not fixed
	Underlay      string     // the link that it is bound to, if any
	External      bool       // each packet's route or a BPF program gives the VNI and remote end
}

// Neighbour is an entry of the ARP or NDP cache.
type Neighbour struct {
	Addr  netip.Addr
	Iface string
	MAC   packet.MAC
	State string // "REACHABLE", "STALE", "FAILED", "INCOMPLETE", "PERMANENT"...
}

// Unanswered reports whether the host asked for the address and has had no answer.
func (n *Neighbour) Unanswered() bool { return n.State == "FAILED" || n.State == "INCOMPLETE" }

// Listener is a listening TCP socket or an unconnected UDP one.
type Listener struct {
	Proto uint8
	// Addr is 0.0.0.0 or :: for every address of that family, and invalid for those of both.
	Addr    netip.Addr
	Port    uint16
	Iface   string // if it is bound to one
	Process string // if it was saved with ss -p
	// Queued connections wait for accept, and Backlog is their limit, or 0 if unknown. Both are TCP's.
	Queued, Backlog int
}

// Connection is a conntrack entry. For ICMP, the source port of Original and the destination port of Reply hold the id.
type Connection struct {
	Proto           uint8
	Unreplied       bool
	Zone            uint16
	Mark            uint32
	Original, Reply Tuple
	State           string // TCP's
}

// Tuple is one direction of a Connection.
type Tuple struct {
	Src, Dst netip.AddrPort
}

// VirtualService is an entry of the IPVS table.
type VirtualService struct {
	Proto     uint8
	Addr      netip.AddrPort // invalid if the service is chosen by Mark
	Mark      uint32
	Scheduler string
	Backends  []Backend
}

// Backend is a real server of a VirtualService.
type Backend struct {
	Addr    netip.AddrPort
	Forward string // "Masq", "Route", "Tunnel" or "Local"
	Weight  int    // 0 takes no new connection
}

// IPVSConnection says which backend IPVS gave to a client.
type IPVSConnection struct {
	Proto                    uint8
	Client, Virtual, Backend netip.AddrPort
	State                    string
}

// Drop is the kernel's own record of dropping a packet. Its addresses are those that the packet had at that moment,
// so after any DNAT. For ping, the source port of a request and the destination port of a reply hold the id.
type Drop struct {
	// Reason is the kernel's name, less SKB_DROP_REASON_: "NETFILTER_DROP", "IP_RPFILTER", "NO_SOCKET"...
	Reason string `json:"reason"`
	// Function is the kernel function that dropped it, if known. It is left out for NETFILTER_DROP.
	Function string `json:"function,omitempty"`
	// Iface is the link that held the packet, and In the one that received it. Either may be unknown.
	Iface string          `json:"iface,omitempty"`
	In    string          `json:"in,omitempty"`
	Proto uint8           `json:"proto"`
	Src   netip.AddrPort  `json:"src"`
	Dst   netip.AddrPort  `json:"dst"`
	Seq   uint32          `json:"seq,omitempty"`
	Ack   uint32          `json:"ack,omitempty"`
	Flags packet.TCPFlags `json:"flags,omitempty"`
	// Outer is set if the packet was inside a tunnel. The fields above are then the inner packet's.
	Outer DropOuter `json:"outer,omitzero"`
	// Count drops were alike in all the fields above. Time is the first one's, in Unix nanoseconds on the host's clock.
	Count int   `json:"count"`
	Time  int64 `json:"time"`
}

// NoReason is the Reason of a Drop of which the kernel tells only the Function.
const NoReason = "NOT_SPECIFIED"

// DropOuter is the tunnel packet around a Drop.
type DropOuter struct {
	Kind string         `json:"kind"` // a packet.TunnelKind's name
	Src  netip.AddrPort `json:"src"`
	Dst  netip.AddrPort `json:"dst"`
}

// FirewallDump holds rule sets as their tools print them. Nil was not saved; empty means that there are no rules.
type FirewallDump struct {
	IPTables, IP6Tables []byte // iptables-save -c, of both back ends, one after the other
	NFT                 []byte // nft -j list ruleset
	IPSet               []byte // ipset save
	EBTables            []byte // ebtables-save, of both back ends
}
