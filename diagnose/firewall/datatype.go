package firewall

import (
	"net"
	"strconv"
	"strings"
	"sync"

	"synpath/capture/packet"
)

// datatype says how the constants that a field is compared with are written.
type datatype uint8

const (
	numberType datatype = iota
	addrType
	macType
	nameType // of an interface
	protoType
	portType
	tcpFlagType
	icmpTypeType
	icmpCodeType
	icmpv6TypeType
	icmpv6CodeType
	connStateType
	connStatusType
	directionType
	addrTypeType
	packetTypeType
	familyType
	etherType
	opaqueType // of a field that the walk cannot read
)

const protoSCTP = 132

// parse reads one constant. It returns everything for one that it cannot read.
func (d datatype) parse(text string) (valueRange, bool) {
	switch d {
	case opaqueType:
	case addrType:
		return parseAddrRange(text)
	case nameType:
		if name, escaped := strings.CutSuffix(text, `\*`); escaped {
			return point(value{name: name + "*"}), true
		}
		return nameRange(text, "*"), true
	case macType:
		if mac, err := net.ParseMAC(text); err == nil && len(mac) == len(packet.MAC{}) {
			return point(value{lo: macValue(packet.MAC(mac))}), true
		}
	default:
		if n, err := strconv.ParseUint(text, 0, 64); err == nil {
			return point(value{lo: n}), true
		}
		if n, found := symbols()[d][text]; found {
			return point(value{lo: n}), true
		}
	}
	return anyValue, false
}

var symbols = sync.OnceValue(func() map[datatype]map[string]uint64 {
	return map[datatype]map[string]uint64{
		protoType: {
			"ip": 0, "hopopt": 0, "icmp": 1, "igmp": 2, "ipencap": 4, "ipv4": 4, "tcp": 6, "egp": 8, "udp": 17, "dccp": 33,
			"ipv6": 41, "ipv6-route": 43, "ipv6-frag": 44, "rsvp": 46, "gre": 47, "esp": 50, "ah": 51, "ipv6-icmp": 58,
			"icmpv6": 58, "ipv6-nonxt": 59, "ipv6-opts": 60, "eigrp": 88, "ospf": 89, "ospfigp": 89, "ipip": 94, "etherip": 97,
			"pim": 103, "comp": 108, "ipcomp": 108, "vrrp": 112, "l2tp": 115, "sctp": protoSCTP, "mh": 135,
			"mobility-header": 135, "udplite": 136,
		},
		// The tools print ports as numbers. These are the names most often typed into a rule file.
		portType: {
			"ftp": 21, "ssh": 22, "telnet": 23, "smtp": 25, "domain": 53, "bootps": 67, "bootpc": 68, "http": 80, "ntp": 123,
			"bgp": 179, "https": 443,
		},
		tcpFlagType: {"none": 0, "fin": 1, "syn": 2, "rst": 4, "psh": 8, "ack": 16, "urg": 32, "all": 63, "ecn": 64, "cwr": 128},
		icmpTypeType: {
			"echo-reply": 0, "destination-unreachable": 3, "source-quench": 4, "redirect": 5, "echo-request": 8,
			"router-advertisement": 9, "router-solicitation": 10, "time-exceeded": 11, "parameter-problem": 12,
			"timestamp-request": 13, "timestamp-reply": 14, "info-request": 15, "info-reply": 16, "address-mask-request": 17,
			"address-mask-reply": 18,
		},
		icmpCodeType: {
			"net-unreachable": 0, "host-unreachable": 1, "prot-unreachable": 2, "port-unreachable": 3, "frag-needed": 4,
			"net-prohibited": 9, "host-prohibited": 10, "admin-prohibited": 13,
		},
		icmpv6TypeType: {
			"destination-unreachable": 1, "packet-too-big": 2, "time-exceeded": 3, "parameter-problem": 4, "echo-request": 128,
			"echo-reply": 129, "mld-listener-query": 130, "mld-listener-report": 131, "mld-listener-done": 132,
			"mld-listener-reduction": 132, "nd-router-solicit": 133, "nd-router-advert": 134, "nd-neighbor-solicit": 135,
			"nd-neighbor-advert": 136, "nd-redirect": 137, "router-renumbering": 138, "ind-neighbor-solicit": 141,
			"ind-neighbor-advert": 142, "mld2-listener-report": 143,
		},
		icmpv6CodeType: {
			"no-route": 0, "admin-prohibited": 1, "addr-unreachable": 3, "port-unreachable": 4, "policy-fail": 5,
			"reject-route": 6,
		},
		connStateType: {
			"invalid": stateInvalid, "established": stateEstablished, "related": stateRelated, "new": stateNew,
			"untracked": stateUntracked, "snat": stateSNAT, "dnat": stateDNAT,
		},
		connStatusType: {
			"none": 0, "expected": statusExpected, "seen-reply": statusSeenReply, "assured": statusAssured,
			"confirmed": statusConfirmed, "snat": statusSNAT, "dnat": statusDNAT, "dying": statusDying,
		},
		directionType: {"original": 0, "reply": 1},
		addrTypeType: {
			"unspec": 0, "unicast": 1, "local": 2, "broadcast": 3, "anycast": 4, "multicast": 5, "blackhole": 6,
			"unreachable": 7, "prohibit": 8,
		},
		packetTypeType: {"host": toHost, "unicast": toHost, "broadcast": toBroadcast, "multicast": toMulticast,
			"other": toOtherHost},
		familyType: {"ipv4": 2, "ipv6": 10},
		etherType:  {"ip": 0x0800, "arp": 0x0806, "ip6": 0x86dd, "vlan": 0x8100, "8021q": 0x8100, "8021ad": 0x88a8},
	}
})
