package finding

// Code names a cause. Scripts rely on the codes, and docs/findings.md explains each.
type Code string

// The codes that name a cause.
const (
	AcceptQueueFull    Code = "accept-queue-full"
	AddressMissing     Code = "address-missing"
	ARPConflict        Code = "arp-conflict"
	ARPUnanswered      Code = "arp-unanswered"
	AsymmetricRoute    Code = "asymmetric-route"
	BalancerBypassed   Code = "balancer-bypassed"
	BridgePort         Code = "bridge-port"
	BridgeSNAT         Code = "bridge-snat"
	CIDROverlap        Code = "cidr-overlap"
	ClockSkew          Code = "clock-skew"
	ConnectionReset    Code = "connection-reset"
	ConntrackExpired   Code = "conntrack-expired"
	ConntrackFull      Code = "conntrack-full"
	ConntrackInvalid   Code = "conntrack-invalid"
	DNSError           Code = "dns-error"
	DuplicateMAC       Code = "duplicate-mac"
	FirewallDrop       Code = "firewall-drop"
	FirewallReject     Code = "firewall-reject"
	ForwardingOff      Code = "forwarding-off"
	HairpinOff         Code = "hairpin-off"
	MacvlanParent      Code = "macvlan-parent"
	IPsecPolicy        Code = "ipsec-policy"
	IPv6Off            Code = "ipv6-off"
	LowTTL             Code = "low-ttl"
	MissingSNAT        Code = "missing-snat"
	MTUBlackhole       Code = "mtu-blackhole"
	NetworkPolicy      Code = "network-policy"
	NodeNotProgrammed  Code = "node-not-programmed"
	NoEndpoints        Code = "no-endpoints"
	NoLocalEndpoint    Code = "no-local-endpoint"
	NoRoute            Code = "no-route"
	PacketLoss         Code = "packet-loss"
	PingIgnored        Code = "ping-ignored"
	PodCIDRMissing     Code = "pod-cidr-missing"
	PolicyNotEnforced  Code = "policy-not-enforced"
	PortClosed         Code = "port-closed"
	PortsExhausted     Code = "ports-exhausted"
	ProxyHandoff       Code = "proxy-handoff"
	ReplyNotTranslated Code = "reply-not-translated"
	RoutingLoop        Code = "routing-loop"
	RPFilter           Code = "rp-filter"
	ServerSilent       Code = "server-silent"
	ServicePort        Code = "service-port"
	SNATPortCollision  Code = "snat-port-collision"
	SourceIPHidden     Code = "source-ip-hidden"
	StaleConntrack     Code = "stale-conntrack"
	StaleMAC           Code = "stale-mac"
	StaleNATRule       Code = "stale-nat-rule"
	TCDrop             Code = "tc-drop"
	TunnelBlocked      Code = "tunnel-blocked"
	TunnelChecksum     Code = "tunnel-checksum"
	UnexpectedSNAT     Code = "unexpected-snat"
	Unsolicited        Code = "unsolicited"
	WrongRoute         Code = "wrong-route"
)

// The codes that say only that the cause is unknown.
const (
	LostBetweenHosts Code = "lost-between-hosts"
	LostInHost       Code = "lost-in-host"
	Unexplained      Code = "unexplained"
)

// IsPlaceOnly reports whether the code gives a place, and no cause.
func (c Code) IsPlaceOnly() bool { return c == LostBetweenHosts || c == LostInHost || c == Unexplained }
