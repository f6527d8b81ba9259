package firewall

import (
	"net/netip"

	"synpath/capture/host"
)

// Ruleset is all the rules of one host. It is safe for concurrent use.
type Ruleset struct{}

// Parse reads a host's rules. The earlier dump, which may be empty, serves only for its counters. The notices say what
// could not be read, a sentence each. The Ruleset is never nil, and refers to the dumps' bytes.
func Parse(now, before host.FirewallDump) (*Ruleset, []string) { return &Ruleset{}, nil }

// Walk follows a packet through the host.
func (rs *Ruleset) Walk(trip Trip) Result { return Result{Incomplete: true} }

// UsesConntrack reports whether any rule makes the kernel track connections.
func (rs *Ruleset) UsesConntrack() bool { return false }

// Cluster returns what kube-proxy's rules show of the cluster.
func (rs *Ruleset) Cluster() Cluster { return Cluster{} }

// Rule is a rule, or a chain's policy.
type Rule struct {
	Backend Backend
	Family  string // "ip", "ip6", "inet", "bridge" or "netdev"
	Table   string
	Chain   string
	// Position counts from 1 in the chain. It is 0 for a policy.
	Position int
	Handle   int // of an nftables rule
}

// Backend is where a rule lives.
type Backend string

// The back ends.
const (
	IPTables       Backend = "iptables" // the dump does not say which of the next two
	IPTablesLegacy Backend = "iptables-legacy"
	IPTablesNFT    Backend = "iptables-nft"
	NFTables       Backend = "nftables"
)

// IsPolicy reports whether r stands for its chain's policy.
func (r *Rule) IsPolicy() bool { return r.Position == 0 }

// Text returns the rule in its tool's syntax, less the chain: "-s 10.0.0.0/8 -j DROP", "tcp dport 22 drop", or
// "policy DROP".
func (r *Rule) Text() string { return "" }

// Comment returns the rule's comment, or "".
func (r *Rule) Comment() string { return "" }

// Counter returns the packets that the rule matched.
func (r *Rule) Counter() Counter { return Counter{} }

// Counter is a rule's count of packets.
type Counter struct {
	Known   bool
	Packets uint64
	// Delta means that Packets counts from the earlier dump on, and not from when the rule was loaded.
	Delta bool
}

// Owner names the program that wrote the rule: "libvirt", "Docker", "kube-proxy", "flannel", "Calico", "Weave",
// "Cilium", "firewalld", "ufw", "kube-router" and others, or "" if none is known.
func (e Event) Owner() string { return "" }

// Class is the packets that a fix is for, with their addresses as the rule meets them. A zero field is any.
type Class struct {
	Src, Dst         netip.Prefix
	Proto            uint8
	SrcPort, DstPort uint16
	In, Out          string
}

// Class returns the narrowest class that covers later connections like the packet's: its two addresses, protocol and
// destination port.
func (e Event) Class() Class { return Class{} }

// Bypass returns one line of shell that lets a class of packets past the event: past a drop, reject or policy, or past
// a rewrite untranslated. It returns "" if no command can, as in a table that its program has locked.
func (e Event) Bypass(c Class) string { return "" }

// Cluster is what kube-proxy's rules show.
type Cluster struct {
	Mode     string // "iptables", "nftables", "ipvs", or "" if there are no such rules
	PodCIDRs []netip.Prefix
	Services []Service
}

// Service is one port of a Kubernetes Service, in one IP version.
type Service struct {
	Name      string // "default/web"; "" in ipvs mode
	PortName  string
	Proto     uint8
	ClusterIP netip.AddrPort   // may be zero for a Service with no endpoints
	External  []netip.AddrPort // load-balancer and external addresses
	NodePort  uint16
	Endpoints []netip.AddrPort
	// NoEndpoints means that a rule rejects its traffic. NoLocalEndpoints means that one drops its external traffic
	// on this node, under externalTrafficPolicy Local.
	NoEndpoints, NoLocalEndpoints bool
}
