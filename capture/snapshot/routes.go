package snapshot

import (
	"fmt"
	"math"
	"net/netip"
)

// A route's attributes.
const (
	rtaDst       = 1
	rtaSrc       = 2
	rtaOutIface  = 4
	rtaGateway   = 5
	rtaPriority  = 6
	rtaPrefSrc   = 7
	rtaMetrics   = 8
	rtaMultipath = 9
	rtaTable     = 15
	rtaVia       = 18
	rtaPref      = 20
)

// tableName takes the header of a route or a rule, and the attribute that holds a number too large for it.
func tableName(header []byte, attr value) string {
	table := uint32(header[4])
	if attr != nil {
		table = attr.uint32()
	}
	return named(table, map[uint32]string{253: "default", 254: "main", 255: "local"})
}

// typeName takes a route's type or a rule's action.
func typeName(kind byte) string {
	return named(uint32(kind), map[uint32]string{
		1: "unicast", 2: "local", 3: "broadcast", 4: "anycast", 5: "multicast", 6: "blackhole", 7: "unreachable", 8: "prohibit", 9: "throw",
	})
}

func protocolName(protocol byte) string {
	return named(uint32(protocol), map[uint32]string{
		1: "redirect", 2: "kernel", 3: "boot", 4: "static", 9: "ra", 11: "zebra", 12: "bird", 16: "dhcp", 18: "keepalived", 186: "bgp", 188: "ospf",
	})
}

func prefixText(addr value, bits byte) string {
	switch prefix := netip.PrefixFrom(addr.addr(), int(bits)); {
	case bits == 0:
		return "default"
	case prefix.IsSingleIP():
		return prefix.Addr().String()
	default:
		return prefix.String()
	}
}

func (names linkNames) route(header []byte, attrs value) object {
	const cloned, metricMTU = 0x200, 2
	flags := native.Uint32(header[8:])
	if flags&cloned != 0 {
		return nil
	}
	o := names.nexthop(attrs.get(rtaOutIface).uint32(), flags, attrs)
	o["dst"] = prefixText(attrs.get(rtaDst), header[1])
	o.set(header[2] != 0, "from", prefixText(attrs.get(rtaSrc), header[2]))
	o.set(header[3] != 0, "tos", fmt.Sprintf("0x%02x", header[3]))
	table, protocol, kind := tableName(header, attrs.get(rtaTable)), protocolName(header[5]), typeName(header[7])
	o.set(table != "main", "table", table)
	o.set(protocol != "boot", "protocol", protocol)
	o.set(header[6] != 0, "scope", scopeName(header[6]))
	o.set(kind != "unicast", "type", kind)
	o.set(attrs.get(rtaPriority) != nil, "metric", attrs.get(rtaPriority).uint32())
	o.setAddr("prefsrc", attrs.get(rtaPrefSrc))
	if mtu := attrs.get(rtaMetrics).get(metricMTU); mtu != nil {
		o["metrics"] = []object{{"mtu": mtu.uint32()}}
	}
	if header[0] == familyIPv6 { // Written even where the kernel is too old to tell: it shows a default route's family.
		o["pref"] = named(uint32(attrs.get(rtaPref).uint8()), map[uint32]string{0: "medium", 1: "high", 3: "low"})
	}
	if multipath := attrs.get(rtaMultipath); multipath != nil {
		o["nexthops"] = names.nexthops(multipath)
	}
	return o
}

func (names linkNames) nexthops(list []byte) (hops []object) {
	const headerLen = 8
	for len(list) >= headerLen {
		size := int(native.Uint16(list))
		if size < headerLen || size > len(list) {
			break
		}
		hop := names.nexthop(native.Uint32(list[4:]), uint32(list[2]), list[headerLen:size])
		hop["weight"] = int(list[3]) + 1
		hops, list = append(hops, hop), after(list, size)
	}
	return hops
}

func (names linkNames) nexthop(index, flags uint32, attrs value) object {
	o := object{"flags": flagNames(flags, "dead", "", "onlink", "", "linkdown")}
	o.set(index != 0, "dev", names.of(index))
	o.setAddr("gateway", attrs.get(rtaGateway))
	if via := attrs.get(rtaVia); len(via) > 2 {
		o["via"] = object{"family": named(uint32(via.uint16()), map[uint32]string{familyIPv4: "inet", familyIPv6: "inet6"}), "host": via[2:].addr()}
	}
	return o
}

// A policy rule's attributes.
const (
	fraDst = 1 + iota
	fraSrc
	fraInName
	fraGoto
	_
	fraPriority
	_
	_
	_
	fraMark
	fraFlow
	fraTunnelID
	fraSuppressGroup
	fraSuppressPrefixLen
	fraTable
	fraMarkMask
	fraOutName
	fraPad
	fraL3MDev
	fraUIDRange
	fraProtocol
	fraIPProto
	fraSrcPorts
	fraDstPorts
	_
	_
	_
	fraSrcPortMask
	fraDstPortMask
)

func rule(header []byte, attrs value) object {
	const toTable, jump, nop, inverted = 1, 2, 3, 0x2
	o := object{"priority": attrs.get(fraPriority).uint32(), "src": "all"}
	o.set(native.Uint32(header[8:])&inverted != 0, "not", nil)
	o.set(header[3] != 0, "tos", fmt.Sprintf("0x%02x", header[3]))
	switch action := header[7]; action {
	case toTable:
		table := tableName(header, attrs.get(fraTable))
		o.set(table != "0", "table", table)
	case jump:
		o["goto"] = attrs.get(fraGoto).uint32()
	case nop:
		o["nop"] = nil
	default:
		o["action"] = typeName(action)
	}
	for kind, v := range attrs.all() {
		switch kind {
		case fraSrc:
			o.setPrefix("src", v, header[2])
		case fraDst:
			o.setPrefix("dst", v, header[1])
		case fraMark, fraMarkMask: // A mark of 0 has only its mask.
			mask := attrs.get(fraMarkMask).uint32()
			o["fwmark"] = fmt.Sprintf("%#x", attrs.get(fraMark).uint32())
			o.set(mask != math.MaxUint32, "fwmask", fmt.Sprintf("%#x", mask))
		default:
			o.setSelector(kind, v)
		}
	}
	return o
}

func (o object) setPrefix(key string, addr value, bits byte) {
	o[key] = addr.addr()
	o.set(int(bits) != 8*len(addr), key+"len", bits)
}

func (o object) setSelector(kind uint16, v value) {
	switch kind {
	case fraPriority, fraTable, fraGoto, fraFlow, fraPad, fraProtocol:
	case fraInName:
		o["iif"] = v.string()
	case fraOutName:
		o["oif"] = v.string()
	case fraSuppressPrefixLen:
		o.set(v.uint32() != math.MaxUint32, "suppress_prefixlen", v.uint32())
	case fraSuppressGroup:
		o.set(v.uint32() != math.MaxUint32, "suppress_ifgroup", named(v.uint32(), map[uint32]string{0: "default"}))
	case fraL3MDev:
		o.set(v.uint8() != 0, "l3mdev", nil)
	case fraUIDRange:
		o["uid_start"], o["uid_end"] = v.uint32(), v[len(v)/2:].uint32()
	case fraIPProto:
		o["ipproto"] = named(uint32(v.uint8()), map[uint32]string{1: "icmp", 6: "tcp", 17: "udp", 58: "ipv6-icmp"})
	case fraSrcPorts:
		o.setPorts("sport", v)
	case fraDstPorts:
		o.setPorts("dport", v)
	case fraSrcPortMask:
		o.set(v.uint16() != math.MaxUint16, "sport_mask", fmt.Sprintf("%#x", v.uint16()))
	case fraDstPortMask:
		o.set(v.uint16() != math.MaxUint16, "dport_mask", fmt.Sprintf("%#x", v.uint16()))
	default: // The reader must learn that the rule has a selector that it cannot judge.
		o[named(uint32(kind), map[uint32]string{fraTunnelID: "tun_id"})] = fmt.Sprintf("%#x", []byte(v))
	}
}

func (o object) setPorts(key string, ports value) {
	if first, last := ports.uint16(), ports[len(ports)/2:].uint16(); first == last {
		o[key] = first
	} else {
		o[key+"_start"], o[key+"_end"] = first, last
	}
}
