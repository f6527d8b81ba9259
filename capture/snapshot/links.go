//go:build linux

package snapshot

import (
	"errors"
	"net"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// link is a decoded link, with two attributes of which package netlink leaves parts out.
type link struct {
	netlink.Link
	info     attribute // IFLA_LINKINFO, for a bridge's settings
	families attribute // IFLA_AF_SPEC, for the link's sysctls
}

func dumpLinks() ([]link, error) {
	const skipStatistics = 1 << 3 // RTEXT_FILTER_SKIP_STATS. Adding up each processor's counters is most of the work.
	header, filter := nl.NewIfInfomsg(unix.AF_UNSPEC), nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(skipStatistics))
	return untilConsistent(func() (links []link, malformed error) {
		err := dump(unix.NETLINK_ROUTE, unix.RTM_GETLINK, header, func(message []byte) {
			decoded, err := netlink.LinkDeserialize(nil, message)
			attrs := attribute(message[unix.SizeofIfInfomsg:])
			links = append(links, link{decoded, attrs.get(unix.IFLA_LINKINFO), attrs.get(unix.IFLA_AF_SPEC)})
			malformed = errors.Join(malformed, err)
		}, filter)
		if err = errors.Join(err, malformed); err != nil {
			return nil, err
		}
		return links, nil
	})
}

// listLinks returns what `ip -d -j addr` would print.
func listLinks(c *collection) (linkNames, []byte, error) {
	links, err := c.links()
	if err != nil {
		return nil, nil, err
	}
	names := linkNames{}
	for _, l := range links {
		names[l.Attrs().Index] = l.Attrs().Name
	}
	allAddrs, err := untilConsistent(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	addrs := map[int][]jsonObject{}
	for _, addr := range allAddrs {
		if addr.IPNet != nil && addr.IP.To16() != nil {
			addrs[addr.LinkIndex] = append(addrs[addr.LinkIndex], address(addr))
		}
	}
	var all jsonArray
	for _, l := range links {
		o := names.link(l)
		o["addr_info"] = append([]jsonObject{}, addrs[l.Attrs().Index]...)
		all.add(o)
	}
	return names, all.finish(), err
}

func (names linkNames) link(l link) jsonObject {
	attrs := l.Attrs()
	flags := flagNames(attrs.RawFlags, "UP", "BROADCAST", "", "LOOPBACK", "POINTOPOINT", "", "", "NOARP", "PROMISC")
	if attrs.RawFlags&(unix.IFF_UP|unix.IFF_RUNNING) == unix.IFF_UP {
		flags = append(flags, "NO-CARRIER")
	}
	o := jsonObject{
		"ifindex": attrs.Index, "ifname": attrs.Name, "flags": flags, "mtu": attrs.MTU,
		"group": groupName(attrs.Group), "promiscuity": attrs.Promisc,
	}
	o.setMAC("address", attrs.HardwareAddr)
	names.setLink(o, "master", attrs.MasterIndex)
	if attrs.NetNsID >= 0 {
		o["link_netnsid"], o["link_index"] = attrs.NetNsID, attrs.ParentIndex
	} else {
		names.setLink(o, "link", attrs.ParentIndex)
	}
	o.set(l.info != nil, "linkinfo", names.linkInfo(l))
	return o
}

func (names linkNames) setLink(o jsonObject, key string, index int) {
	o.set(index != 0, key, names.of(index))
}

var bridgePortStates = map[uint32]string{0: "disabled", 1: "listening", 2: "learning", 3: "forwarding", 4: "blocking"}

func (names linkNames) linkInfo(l link) jsonObject {
	kind, masterKind := l.info.get(unix.IFLA_INFO_KIND).string(), l.info.get(unix.IFLA_INFO_SLAVE_KIND).string()
	data := names.linkData(l)
	o := jsonObject{}
	o.set(kind != "", "info_kind", kind)
	o.set(len(data) > 0, "info_data", data)
	o.set(masterKind != "", "info_slave_kind", masterKind)
	if port := l.info.get(unix.IFLA_INFO_SLAVE_DATA); masterKind == "bridge" && port != nil {
		o["info_slave_data"] = jsonObject{
			"state":    nameOrNumber(uint32(port.get(unix.IFLA_BRPORT_STATE).uint8()), bridgePortStates),
			"hairpin":  port.get(unix.IFLA_BRPORT_MODE).uint8() != 0,
			"isolated": port.get(unix.IFLA_BRPORT_ISOLATED).uint8() != 0,
		}
	}
	return o
}

var macvlanModes = map[netlink.MacvlanMode]string{
	netlink.MACVLAN_MODE_PRIVATE: "private", netlink.MACVLAN_MODE_VEPA: "vepa", netlink.MACVLAN_MODE_BRIDGE: "bridge",
	netlink.MACVLAN_MODE_PASSTHRU: "passthru", netlink.MACVLAN_MODE_SOURCE: "source",
}

// linkData returns the settings that belong to the link's kind.
func (names linkNames) linkData(l link) jsonObject {
	switch k := l.Link.(type) {
	case *netlink.Bridge:
		data := l.info.get(unix.IFLA_INFO_DATA)
		return jsonObject{
			"nf_call_iptables":  data.get(unix.IFLA_BR_NF_CALL_IPTABLES).uint8(),
			"nf_call_ip6tables": data.get(unix.IFLA_BR_NF_CALL_IP6TABLES).uint8(),
		}
	case *netlink.Macvlan:
		return jsonObject{"mode": macvlanModes[k.Mode]}
	case *netlink.Vlan:
		return jsonObject{"id": k.VlanId}
	case *netlink.Vxlan:
		o := names.tunnel(k.VtepDevIndex, k.SrcAddr, k.Group, k.FlowBased)
		o["id"], o["port"], o["udp_csum"] = k.VxlanId, k.Port, k.UDPCSum
		return o
	case *netlink.Geneve:
		o := names.tunnel(0, nil, k.Remote, k.FlowBased)
		o["id"], o["port"] = k.ID, k.Dport
		return o
	case *netlink.Iptun:
		return names.tunnel(k.ParentIndex, k.Local, k.Remote, k.FlowBased)
	case *netlink.Ip6tnl:
		return names.tunnel(k.ParentIndex, k.Local, k.Remote, k.FlowBased)
	case *netlink.Sittun:
		return names.tunnel(k.ParentIndex, k.Local, k.Remote, false)
	case *netlink.Gretun:
		return names.tunnel(k.ParentIndex, k.Local, k.Remote, k.FlowBased)
	case *netlink.Gretap:
		return names.tunnel(k.ParentIndex, k.Local, k.Remote, k.FlowBased)
	}
	return nil
}

func (names linkNames) tunnel(underlay int, local, remote net.IP, external bool) jsonObject {
	o := jsonObject{}
	names.setLink(o, "link", underlay)
	o.setAddr("local", local)
	if remote.IsMulticast() {
		o.setAddr("group", remote)
	} else {
		o.setAddr("remote", remote)
	}
	o.set(external, "external", true)
	return o
}

func address(addr netlink.Addr) jsonObject {
	family, lowestFlag := "inet", "secondary"
	if len(addr.IP) == net.IPv6len {
		family, lowestFlag = "inet6", "temporary"
	}
	prefixLen, _ := addr.Mask.Size()
	if addr.Peer != nil {
		prefixLen, _ = addr.Peer.Mask.Size()
	}
	o := jsonObject{"family": family, "local": attribute(addr.IP).addr(), "prefixlen": prefixLen, "scope": scopeName(addr.Scope)}
	for _, flag := range flagNames(uint32(addr.Flags), lowestFlag, "", "", "dadfailed", "", "deprecated", "tentative") {
		o[flag] = true
	}
	return o
}
