package snapshot

import (
	"context"
	"slices"
)

// A link's attributes.
const (
	iflaAddress     = 1
	iflaName        = 3
	iflaMTU         = 4
	iflaLink        = 5
	iflaMaster      = 10
	iflaLinkInfo    = 18
	iflaGroup       = 27
	iflaPromiscuity = 30
	iflaLinkNetnsID = 37
)

func listLinks(ctx context.Context) (linkNames, []byte, error) {
	type message struct {
		index, flags uint32
		attrs        value
	}
	var links []message
	names, addrs := linkNames{}, map[uint32][]object{}
	err := dump(ctx, getLink, 0, func() { links = nil }, func(header []byte, attrs value) {
		index := native.Uint32(header[4:])
		links, names[index] = append(links, message{index, native.Uint32(header[8:]), slices.Clone(attrs)}), attrs.get(iflaName).string()
	})
	if err != nil {
		return nil, nil, err
	}
	err = dump(ctx, getAddr, 0, func() { clear(addrs) }, func(header []byte, attrs value) {
		if index := native.Uint32(header[4:]); header[0] == familyIPv4 || header[0] == familyIPv6 {
			addrs[index] = append(addrs[index], address(header, attrs))
		}
	})
	var all array
	for _, link := range links {
		o := names.link(link.flags, link.attrs)
		o["ifindex"], o["addr_info"] = link.index, append([]object{}, addrs[link.index]...)
		all.add(o)
	}
	return names, all.finish(), err
}

func (names linkNames) link(flags uint32, attrs value) object {
	const up, running = 0x1, 0x40
	flagList := flagNames(flags, "UP", "BROADCAST", "", "LOOPBACK", "POINTOPOINT", "", "", "NOARP", "PROMISC")
	if flags&(up|running) == up {
		flagList = append(flagList, "NO-CARRIER")
	}
	o := object{
		"ifname": attrs.get(iflaName).string(), "flags": flagList, "mtu": attrs.get(iflaMTU).uint32(),
		"group":       named(attrs.get(iflaGroup).uint32(), map[uint32]string{0: "default"}),
		"promiscuity": attrs.get(iflaPromiscuity).uint32(),
	}
	o.setMAC("address", attrs.get(iflaAddress))
	names.setLink(o, "master", attrs.get(iflaMaster))
	if netns := attrs.get(iflaLinkNetnsID); netns != nil {
		o["link_netnsid"], o["link_index"] = int32(netns.uint32()), attrs.get(iflaLink).uint32()
	} else {
		names.setLink(o, "link", attrs.get(iflaLink))
	}
	if info := attrs.get(iflaLinkInfo); info != nil {
		o["linkinfo"] = names.linkInfo(info)
	}
	return o
}

func (names linkNames) setLink(o object, key string, index value) {
	if index.uint32() != 0 {
		o[key] = names.of(index.uint32())
	}
}

func (names linkNames) linkInfo(info value) object {
	const infoKind, infoData, infoSlaveKind, infoSlaveData = 1, 2, 4, 5
	kind, slaveKind := info.get(infoKind).string(), info.get(infoSlaveKind).string()
	data := names.linkData(kind, info.get(infoData))
	o := object{}
	o.set(kind != "", "info_kind", kind)
	o.set(len(data) > 0, "info_data", data)
	o.set(slaveKind != "", "info_slave_kind", slaveKind)
	if port := info.get(infoSlaveData); slaveKind == "bridge" && port != nil {
		const portState, portMode, portIsolated = 1, 4, 33
		states := map[uint32]string{0: "disabled", 1: "listening", 2: "learning", 3: "forwarding", 4: "blocking"}
		o["info_slave_data"] = object{
			"state":   named(uint32(port.get(portState).uint8()), states),
			"hairpin": port.get(portMode).uint8() != 0, "isolated": port.get(portIsolated).uint8() != 0,
		}
	}
	return o
}

// tunnelAttrs are the numbers of one kind of tunnel's attributes, or 0 where it has none.
type tunnelAttrs struct{ id, link, local, local6, remote, remote6, port, checksum, external uint16 }

func (names linkNames) linkData(kind string, data value) object {
	switch kind {
	case "bridge":
		const callIPTables, callIP6Tables = 36, 37
		return object{"nf_call_iptables": data.get(callIPTables).uint8(), "nf_call_ip6tables": data.get(callIP6Tables).uint8()}
	case "vlan":
		const id = 1
		return object{"id": data.get(id).uint16()}
	case "vxlan":
		return names.tunnel(data, tunnelAttrs{id: 1, remote: 2, link: 3, local: 4, port: 15, remote6: 16, local6: 17, checksum: 18, external: 25})
	case "geneve":
		return names.tunnel(data, tunnelAttrs{id: 1, remote: 2, port: 5, external: 6, remote6: 7, checksum: 8})
	case "ipip", "sit", "ip6tnl":
		return names.tunnel(data, tunnelAttrs{link: 1, local: 2, remote: 3, external: 19})
	case "gre", "gretap", "ip6gre", "ip6gretap":
		return names.tunnel(data, tunnelAttrs{link: 1, local: 6, remote: 7, external: 18})
	}
	return nil
}

func (names linkNames) tunnel(data value, attrs tunnelAttrs) object {
	o := object{}
	for kind, v := range data.all() {
		switch kind {
		case 0:
		case attrs.id:
			o["id"] = v.uint32()
		case attrs.link:
			names.setLink(o, "link", v)
		case attrs.local:
			o.setAddr("local", v)
		case attrs.local6:
			o.setAddr("local6", v)
		case attrs.remote, attrs.remote6:
			key := "remote"
			if v.addr().IsMulticast() {
				key = "group"
			}
			if kind == attrs.remote6 {
				key += "6"
			}
			o.setAddr(key, v)
		case attrs.port:
			o["port"] = v.beUint16()
		case attrs.checksum:
			o["udp_csum"] = v.uint8() != 0
		case attrs.external: // a byte for VXLAN, and a bare flag for the others
			o.set(len(v) == 0 || v.uint8() != 0, "external", true)
		}
	}
	return o
}

func address(header []byte, attrs value) object {
	const ifaAddress, ifaLocal = 1, 2
	family, lowestFlag := "inet", "secondary"
	if header[0] == familyIPv6 {
		family, lowestFlag = "inet6", "temporary"
	}
	local := attrs.get(ifaLocal)
	if local == nil {
		local = attrs.get(ifaAddress)
	}
	o := object{"family": family, "local": local.addr(), "prefixlen": header[1], "scope": scopeName(header[3])}
	for _, flag := range flagNames(uint32(header[2]), lowestFlag, "", "", "dadfailed", "", "deprecated", "tentative") {
		o[flag] = true
	}
	return o
}
