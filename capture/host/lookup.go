package host

import (
	"net/netip"
	"strconv"
	"strings"
)

// The methods in this file accept a nil State, which knows nothing.

type linkIndex struct {
	byName  map[string]*Link
	byIndex map[int]*Link
	byAddr  map[netip.Addr]*Link
}

func (s *State) links() linkIndex {
	if s == nil {
		return linkIndex{}
	}
	s.indexOnce.Do(func() {
		s.index = linkIndex{map[string]*Link{}, map[int]*Link{}, map[netip.Addr]*Link{}}
		for i := len(s.Links) - 1; i >= 0; i-- {
			link := &s.Links[i]
			s.index.byName[link.Name], s.index.byIndex[link.Index] = link, link
			for _, addr := range link.Addrs {
				s.index.byAddr[addr.Addr()] = link
			}
		}
	})
	return s.index
}

// Link returns the link of that name, or nil.
func (s *State) Link(name string) *Link { return s.links().byName[name] }

// LinkByIndex returns the link with that interface index, or nil.
func (s *State) LinkByIndex(index int) *Link { return s.links().byIndex[index] }

// Holder returns the first link that has the address, or nil. Under IPVS, every node's kube-ipvs0 has every Service's.
func (s *State) Holder(addr netip.Addr) *Link { return s.links().byAddr[addr] }

// Owns reports whether an address is the host's own. Those that IPVS puts on every node are not.
func (s *State) Owns(addr netip.Addr) bool {
	link := s.Holder(addr)
	return link != nil && link.Name != "kube-ipvs0"
}

// Bridge returns the bridge that the named link is a port of, or nil.
func (s *State) Bridge(port string) *Link {
	if link := s.Link(port); link != nil {
		if master := s.Link(link.Master); master != nil && master.Kind == "bridge" {
			return master
		}
	}
	return nil
}

// Neighbour returns the cache entry of an address on a link, or on any if iface is "". It returns nil if there is none.
func (s *State) Neighbour(addr netip.Addr, iface string) *Neighbour {
	if s == nil {
		return nil
	}
	for i := range s.Neighbours {
		if n := &s.Neighbours[i]; n.Addr == addr && (iface == "" || n.Iface == iface) {
			return n
		}
	}
	return nil
}

// Listening returns the socket that would take a packet to dst, or nil. Known is false if sockets were not saved.
func (s *State) Listening(proto uint8, dst netip.AddrPort) (listener *Listener, known bool) {
	if s == nil {
		return nil, false
	}
	for i := range s.Listeners {
		switch l := &s.Listeners[i]; {
		case l.Proto != proto || l.Port != dst.Port():
		case l.Addr == dst.Addr():
			return l, true
		case !l.Addr.IsValid(), l.Addr.IsUnspecified() && l.Addr.Is4() == dst.Addr().Is4():
			listener = l
		}
	}
	return listener, s.Listeners != nil && (s.ListenersProto == 0 || s.ListenersProto == proto)
}

// VirtualService returns the IPVS service at an address, or nil.
func (s *State) VirtualService(proto uint8, addr netip.AddrPort) *VirtualService {
	if s == nil {
		return nil
	}
	for i := range s.IPVS {
		if service := &s.IPVS[i]; service.Proto == proto && service.Addr == addr {
			return service
		}
	}
	return nil
}

// Sysctl returns a numeric setting.
func (s *State) Sysctl(name string) (value int, known bool) {
	if s == nil {
		return 0, false
	}
	value, err := strconv.Atoi(s.Sysctls[name])
	return value, err == nil
}

// IfaceSysctl returns the name of a link's own setting, as sysctl takes it. The link may be "all".
func IfaceSysctl(iface, setting string, ipv6 bool) string {
	family := "net.ipv4.conf."
	if ipv6 {
		family = "net.ipv6.conf."
	}
	return family + strings.ReplaceAll(iface, ".", "/") + "." + setting
}

// IPv4Conf returns the value in force on a link for a setting where the larger of its own and that of "all" counts:
// rp_filter, accept_local, route_localnet, src_valid_mark, proxy_arp, arp_ignore, arp_announce.
func (s *State) IPv4Conf(iface, setting string) (value int, known bool) {
	all, allKnown := s.Sysctl(IfaceSysctl("all", setting, false))
	own, ownKnown := s.Sysctl(IfaceSysctl(iface, setting, false))
	value, highest := max(all, own), 1
	if setting == "rp_filter" || strings.HasPrefix(setting, "arp_") {
		highest = 2
	}
	return value, allKnown && ownKnown || value >= highest
}

// Forwards reports whether the host routes packets that arrive on a link, and names the sysctl to blame if it does not.
func (s *State) Forwards(iface string, ipv6 bool) (on bool, sysctl string, known bool) {
	if ipv6 {
		sysctl = IfaceSysctl("all", "forwarding", true)
		all, known := s.Sysctl(sysctl)
		forced, _ := s.Sysctl(IfaceSysctl(iface, "force_forwarding", true))
		return all != 0 || forced != 0, sysctl, known || forced != 0
	}
	// The link's own setting decides. Writing ip_forward sets it on every link.
	sysctl = "net.ipv4.ip_forward"
	all, allKnown := s.Sysctl(sysctl)
	own, ownKnown := s.Sysctl(IfaceSysctl(iface, "forwarding", false))
	if !ownKnown {
		return all != 0, sysctl, allKnown
	}
	if all != 0 || !allKnown {
		sysctl = IfaceSysctl(iface, "forwarding", false)
	}
	return own != 0, sysctl, true
}

// BridgeFilters reports whether packets that cross a bridge meet the IP firewall, through br_netfilter.
func (s *State) BridgeFilters(bridge string, ipv6 bool) (on, known bool) {
	link := s.Link(bridge)
	name, own := "net.bridge.bridge-nf-call-iptables", link != nil && link.CallsIPTables
	if ipv6 {
		name, own = "net.bridge.bridge-nf-call-ip6tables", link != nil && link.CallsIP6Tables
	}
	if all, loaded := s.Sysctl(name); loaded {
		return all != 0 || own, true
	}
	// The sysctl exists only while the module is loaded.
	_, saved := s.Sysctl("net.ipv4.ip_forward")
	return false, saved
}
