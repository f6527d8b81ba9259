//go:build linux

package snapshot

import (
	"fmt"
	"math"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// These attributes of a rule came with Linux 6.15, and package unix does not have them yet.
const (
	fraSrcPortMask = 28
	fraDstPortMask = 29
)

// rule returns a policy rule as `ip -j rule` prints it. A rule's header has a route's layout, with the action as its type.
func rule(header *nl.RtMsg, attrs attribute) jsonObject {
	o := jsonObject{"priority": attrs.get(unix.FRA_PRIORITY).uint32(), "src": "all"}
	o.set(header.Flags&unix.FIB_RULE_INVERT != 0, "not", nil)
	o.set(header.Tos != 0, "tos", fmt.Sprintf("0x%02x", header.Tos))
	switch header.Type {
	case unix.FR_ACT_TO_TBL:
		table := tableName(header, attrs)
		o.set(table != "0", "table", table)
	case unix.FR_ACT_GOTO:
		o["goto"] = attrs.get(unix.FRA_GOTO).uint32()
	case unix.FR_ACT_NOP:
		o["nop"] = nil
	default:
		o["action"] = nameOrNumber(uint32(header.Type), typeNames)
	}
	for kind, v := range attrs.all() {
		switch kind {
		case unix.FRA_SRC:
			o.setPrefix("src", v, header.Src_len)
		case unix.FRA_DST:
			o.setPrefix("dst", v, header.Dst_len)
		case unix.FRA_FWMARK, unix.FRA_FWMASK: // A mark of 0 has only its mask.
			mask := attrs.get(unix.FRA_FWMASK).uint32()
			o["fwmark"] = fmt.Sprintf("%#x", attrs.get(unix.FRA_FWMARK).uint32())
			o.set(mask != math.MaxUint32, "fwmask", fmt.Sprintf("%#x", mask))
		default:
			o.setSelector(kind, v)
		}
	}
	return o
}

func (o jsonObject) setPrefix(key string, addr attribute, bits byte) {
	o[key] = addr.addr()
	o.set(int(bits) != 8*len(addr), key+"len", bits)
}

func (o jsonObject) setSelector(kind uint16, v attribute) {
	switch kind {
	case unix.FRA_PRIORITY, unix.FRA_TABLE, unix.FRA_GOTO, unix.FRA_FLOW, unix.FRA_PAD, unix.FRA_PROTOCOL:
	case unix.FRA_IIFNAME:
		o["iif"] = v.string()
	case unix.FRA_OIFNAME:
		o["oif"] = v.string()
	case unix.FRA_SUPPRESS_PREFIXLEN:
		o.set(v.uint32() != math.MaxUint32, "suppress_prefixlen", v.uint32())
	case unix.FRA_SUPPRESS_IFGROUP:
		o.set(v.uint32() != math.MaxUint32, "suppress_ifgroup", groupName(v.uint32()))
	case unix.FRA_L3MDEV:
		o.set(v.uint8() != 0, "l3mdev", nil)
	case unix.FRA_UID_RANGE:
		o["uid_start"], o["uid_end"] = v.uint32(), v[len(v)/2:].uint32()
	case unix.FRA_IP_PROTO:
		o["ipproto"] = nameOrNumber(uint32(v.uint8()), map[uint32]string{1: "icmp", 6: "tcp", 17: "udp", 58: "ipv6-icmp"})
	case unix.FRA_SPORT_RANGE:
		o.setPorts("sport", v)
	case unix.FRA_DPORT_RANGE:
		o.setPorts("dport", v)
	case fraSrcPortMask:
		o.set(v.uint16() != math.MaxUint16, "sport_mask", fmt.Sprintf("%#x", v.uint16()))
	case fraDstPortMask:
		o.set(v.uint16() != math.MaxUint16, "dport_mask", fmt.Sprintf("%#x", v.uint16()))
	default: // The reader must learn that the rule has a selector that it cannot judge.
		o[nameOrNumber(uint32(kind), map[uint32]string{unix.FRA_TUN_ID: "tun_id"})] = fmt.Sprintf("%#x", []byte(v))
	}
}

func (o jsonObject) setPorts(key string, ports attribute) {
	if first, last := ports.uint16(), ports[len(ports)/2:].uint16(); first == last {
		o[key] = first
	} else {
		o[key+"_start"], o[key+"_end"] = first, last
	}
}
