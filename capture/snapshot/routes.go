//go:build linux

package snapshot

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Routes and rules are decoded here, because netlink.Route lacks an IPv6 route's source prefix and preference, and
// netlink.Rule lacks the action and drops the selectors that it does not know. Each of these changes a routing decision.

// maxTableBytes bounds the agent's memory on a router that has the whole Internet's routes.
const maxTableBytes = 16 << 20

// listRouting returns the routes or the rules as a JSON array. It leaves out those for which convert returns nil.
func listRouting(kind int, convert func(*nl.RtMsg, attribute) jsonObject, families ...byte) ([]byte, error) {
	return untilConsistent(func() ([]byte, error) {
		var all jsonArray
		for _, family := range families {
			err := dump(unix.NETLINK_ROUTE, kind, &nl.RtMsg{RtMsg: unix.RtMsg{Family: family}}, func(message []byte) {
				// A kernel that lacks the family answers for all that it has.
				if header := nl.DeserializeRtMsg(message); header.Family == family && len(all) <= maxTableBytes {
					all.add(convert(header, message[unix.SizeofRtMsg:]))
				}
			})
			if err != nil {
				return nil, err
			}
		}
		if len(all) > maxTableBytes {
			return nil, fmt.Errorf("it is larger than %d MiB", maxTableBytes>>20)
		}
		return all.finish(), nil
	})
}

var (
	tableNames = map[uint32]string{253: "default", 254: "main", 255: "local"}
	// typeNames serve a route's type and a rule's action.
	typeNames = map[uint32]string{
		1: "unicast", 2: "local", 3: "broadcast", 4: "anycast", 5: "multicast",
		6: "blackhole", 7: "unreachable", 8: "prohibit", 9: "throw",
	}
	routeProtocolNames = map[uint32]string{
		1: "redirect", 2: "kernel", 3: "boot", 4: "static", 9: "ra", 11: "zebra", 12: "bird",
		16: "dhcp", 18: "keepalived", 186: "bgp", 188: "ospf",
	}
	familyNames = map[uint32]string{unix.AF_INET: "inet", unix.AF_INET6: "inet6"}
)

// tableName serves routes and rules. A number that is too large for the header is in an attribute.
func tableName(header *nl.RtMsg, attrs attribute) string {
	if table := attrs.get(unix.RTA_TABLE); table != nil {
		return nameOrNumber(table.uint32(), tableNames)
	}
	return nameOrNumber(uint32(header.Table), tableNames)
}

func prefixText(addr attribute, bits byte) string {
	switch prefix := netip.PrefixFrom(addr.addr(), int(bits)); {
	case bits == 0:
		return "default"
	case prefix.IsSingleIP():
		return prefix.Addr().String()
	default:
		return prefix.String()
	}
}

func (names linkNames) route(header *nl.RtMsg, attrs attribute) jsonObject {
	if header.Flags&unix.RTM_F_CLONED != 0 {
		return nil
	}
	o := names.nexthop(int(attrs.get(unix.RTA_OIF).uint32()), header.Flags, attrs)
	o["dst"] = prefixText(attrs.get(unix.RTA_DST), header.Dst_len)
	o.set(header.Src_len != 0, "from", prefixText(attrs.get(unix.RTA_SRC), header.Src_len))
	o.set(header.Tos != 0, "tos", fmt.Sprintf("0x%02x", header.Tos))
	table, metric := tableName(header, attrs), attrs.get(unix.RTA_PRIORITY)
	o.set(table != "main", "table", table)
	o.set(header.Protocol != unix.RTPROT_BOOT, "protocol", nameOrNumber(uint32(header.Protocol), routeProtocolNames))
	o.set(header.Scope != unix.RT_SCOPE_UNIVERSE, "scope", scopeName(int(header.Scope)))
	o.set(header.Type != unix.RTN_UNICAST, "type", nameOrNumber(uint32(header.Type), typeNames))
	o.set(metric != nil, "metric", metric.uint32())
	o.setAddr("prefsrc", attrs.get(unix.RTA_PREFSRC))
	if mtu := attrs.get(unix.RTA_METRICS).get(unix.RTAX_MTU); mtu != nil {
		o["metrics"] = []jsonObject{{"mtu": mtu.uint32()}}
	}
	if header.Family == unix.AF_INET6 { // The reader tells a default route's family by this key, so it is always written.
		o["pref"] = nameOrNumber(uint32(attrs.get(unix.RTA_PREF).uint8()), map[uint32]string{0: "medium", 1: "high", 3: "low"})
	}
	if multipath := attrs.get(unix.RTA_MULTIPATH); multipath != nil {
		o["nexthops"] = names.nexthops(multipath)
	}
	return o
}

func (names linkNames) nexthops(list []byte) (hops []jsonObject) {
	for len(list) >= unix.SizeofRtNexthop {
		header := nl.DeserializeRtNexthop(list).RtNexthop
		hop := names.nexthop(int(header.Ifindex), uint32(header.Flags), list[unix.SizeofRtNexthop:header.Len])
		hop["weight"] = int(header.Hops) + 1
		hops, list = append(hops, hop), list[header.Len:]
	}
	return hops
}

func (names linkNames) nexthop(index int, flags uint32, attrs attribute) jsonObject {
	o := jsonObject{"flags": flagNames(flags, "dead", "", "onlink", "", "linkdown")}
	names.setLink(o, "dev", index)
	o.setAddr("gateway", attrs.get(unix.RTA_GATEWAY))
	if via := attrs.get(unix.RTA_VIA); len(via) > 2 {
		o["via"] = jsonObject{"family": nameOrNumber(uint32(via.uint16()), familyNames), "host": via[2:].addr()}
	}
	return o
}
