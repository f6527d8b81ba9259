package host

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/packet"
)

type jsonLink struct {
	IfIndex, MTU                  int
	IfName, Master, Address, Link string
	Group                         scalar
	Flags                         []string
	LinkIndex                     int  `json:"link_index"`
	LinkNetnsID                   *int `json:"link_netnsid"`
	Promiscuity                   *int // only ip -d prints it
	LinkInfo                      struct {
		Kind      string            `json:"info_kind"`
		Data      map[string]scalar `json:"info_data"`
		SlaveKind string            `json:"info_slave_kind"`
		SlaveData map[string]scalar `json:"info_slave_data"`
	}
	AddrInfo []struct {
		Local                                                  netip.Addr
		PrefixLen                                              int
		Scope                                                  scalar
		Secondary, Temporary, Deprecated, Tentative, DADFailed bool
	} `json:"addr_info"`
}

func parseLinks(text string) ([]Link, error) { return parseList(text, (*jsonLink).convert) }

func (j *jsonLink) convert() (Link, error) {
	if j.IfName == "" {
		return Link{}, errors.New("a link has no name")
	}
	has := func(flag string) bool { return slices.Contains(j.Flags, flag) }
	link := Link{
		Index: j.IfIndex, Name: j.IfName, Master: j.Master, MAC: parseMAC(j.Address), MTU: j.MTU, Group: string(j.Group),
		Down: j.Flags != nil && !has("UP"), NoCarrier: has("NO-CARRIER"), Loopback: has("LOOPBACK"), NoARP: has("NOARP"),
		Parent: j.Link, Detailed: j.Promiscuity != nil || j.LinkInfo.Kind != "",
	}
	if j.LinkNetnsID != nil {
		link.PeerElsewhere, link.PeerIndex = true, j.LinkIndex
	}
	j.addDetails(&link)
	for _, addr := range j.AddrInfo {
		if prefix := netip.PrefixFrom(addr.Local, addr.PrefixLen); prefix.IsValid() {
			link.Addrs = append(link.Addrs, prefix)
			link.AddrInfo = append(link.AddrInfo, AddrInfo{
				Scope: addr.Scope.scope(), Secondary: addr.Secondary, Temporary: addr.Temporary,
				Deprecated: addr.Deprecated, Tentative: addr.Tentative || addr.DADFailed,
			})
		}
	}
	return link, nil
}

func (j *jsonLink) addDetails(link *Link) {
	data, port := j.LinkInfo.Data, j.LinkInfo.SlaveData
	link.Kind, link.MasterKind = j.LinkInfo.Kind, j.LinkInfo.SlaveKind
	if link.MasterKind == "bridge" {
		link.Hairpin, link.Isolated, link.PortState = port["hairpin"].on(), port["isolated"].on(), string(port["state"])
	}
	switch link.Kind {
	case "bridge":
		link.CallsIPTables, link.CallsIP6Tables = data["nf_call_iptables"].on(), data["nf_call_ip6tables"].on()
	case "macvlan":
		link.Mode = string(data["mode"])
	case "vlan":
		link.VLAN = uint16(data["id"].number())
	case "vxlan":
		link.Tunnel = tunnelOf(packet.VXLAN, data)
	case "geneve":
		link.Tunnel = tunnelOf(packet.Geneve, data)
	case "ipip", "sit", "ip6tnl":
		link.Tunnel = tunnelOf(packet.IPIP, data)
	case "gre", "gretap", "ip6gre", "ip6gretap":
		link.Tunnel = tunnelOf(packet.GRE, data)
	}
}

func tunnelOf(kind packet.TunnelKind, data map[string]scalar) *Tunnel {
	end := func(key string) netip.Addr {
		if addr, _ := netip.ParseAddr(string(cmp.Or(data[key], data[key+"6"]))); !addr.IsUnspecified() {
			return addr
		}
		return netip.Addr{}
	}
	return &Tunnel{
		Kind: kind, VNI: data["id"].number(), Port: uint16(data["port"].number()),
		Local: end("local"), Remote: end("remote"), Underlay: string(data["link"]),
		External: data["external"].on() || data["collect_metadata"].on(),
	}
}

type jsonNeighbour struct {
	Dst         netip.Addr
	Dev, LLAddr string
	State       []string
}

func parseNeighbours(text string) ([]Neighbour, error) {
	return parseList(text, func(j *jsonNeighbour) (Neighbour, error) {
		if !j.Dst.IsValid() {
			return Neighbour{}, errors.New("a neighbour has no address")
		}
		return Neighbour{Addr: j.Dst, Iface: j.Dev, MAC: parseMAC(j.LLAddr), State: strings.Join(j.State, ",")}, nil
	})
}
