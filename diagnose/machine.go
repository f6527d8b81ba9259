package diagnose

import (
	"bytes"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
	"synpath/internal/starts"
)

// machine is a host, with what is derived from its state when it is first needed.
type machine struct {
	*capture.Host
	node    *cluster.Node // nil if it is no known node
	notices []capture.Notice

	ruleset  *firewall.Ruleset
	routes   *routing.Router
	hasProxy *bool
	seesAll  *bool
	proxy    *proxyRules
	drops    map[netip.AddrPort][]*host.Drop
	tracked  map[netip.AddrPort][]*host.Connection
}

// hasRules reports whether the host's firewall was saved.
func (m *machine) hasRules() bool {
	if m.State == nil {
		return false
	}
	dump := m.State.Firewall
	return dump.IPTables != nil || dump.IP6Tables != nil || dump.NFT != nil
}

func (m *machine) links() []host.Link {
	if m.State == nil {
		return nil
	}
	return m.State.Links
}

func (m *machine) hasLinks() bool { return len(m.links()) > 0 }

// rules is valid if the host has state.
func (m *machine) rules() *firewall.Ruleset {
	if m.ruleset == nil {
		var problems []string
		m.ruleset, problems = firewall.Parse(m.State.Firewall, m.State.FirewallBefore)
		for _, problem := range problems {
			m.notices = append(m.notices, capture.Notice{Host: m.Name, Text: problem})
		}
	}
	return m.ruleset
}

func (m *machine) router() *routing.Router {
	if m.routes == nil {
		m.routes = routing.New(m.State)
	}
	return m.routes
}

// runsKubeProxy reads the host's rules without parsing them.
func (m *machine) runsKubeProxy() bool {
	if m.hasProxy == nil {
		m.hasProxy = new(m.State != nil && mentionsKubeProxy(m.State.Firewall))
	}
	return *m.hasProxy
}

func mentionsKubeProxy(dump host.FirewallDump) bool {
	chain := []byte("KUBE-SERVICES")
	return bytes.Contains(dump.IPTables, chain) || bytes.Contains(dump.IP6Tables, chain) || bytes.Contains(dump.NFT, []byte(`"kube-proxy"`))
}

func (m *machine) holds(addr netip.Addr) bool { return m.State.Owns(addr) }

// stackIface returns the interface as the IP stack sees it: a bridge or bond for its port.
func (m *machine) stackIface(iface string) string {
	if link := m.State.Link(iface); link != nil && link.Master != "" && link.MasterKind != "vrf" {
		return m.stackIfaceAbove(link)
	}
	return iface
}

func (m *machine) stackIfaceAbove(port *host.Link) string {
	if bridge := m.State.Bridge(port.Master); bridge != nil {
		return bridge.Name
	}
	return port.Master
}

func (m *machine) isBridge(iface string) bool {
	link := m.State.Link(iface)
	return link != nil && link.Kind == "bridge"
}

func (m *machine) hasMAC(mac packet.MAC) bool {
	return slices.ContainsFunc(m.links(), func(link host.Link) bool { return link.MAC == mac })
}

// isPodLink reports whether an interface leads to a pod's or a container's own network namespace.
func (m *machine) isPodLink(iface string) bool {
	if link := m.State.Link(iface); link != nil && link.Detailed && link.Kind != "veth" && link.Kind != "netkit" {
		return false
	}
	return starts.WithAny(iface, "veth", "cali", "lxc", "azv", "eni", "gke")
}

// leadsToPods reports whether an interface is a pod's link, or a bridge of nothing but such links.
func (m *machine) leadsToPods(iface string) bool {
	if m.isPodLink(iface) || host.IsPodBridge(iface) {
		return true
	}
	pods := false
	for _, port := range m.links() {
		if port.Master == iface && iface != "" {
			if pods = m.isPodLink(port.Name); !pods {
				break
			}
		}
	}
	return pods
}

// subnetOf returns the link whose subnet holds an address, and that subnet, or nil.
func (m *machine) subnetOf(addr netip.Addr) (*host.Link, netip.Prefix) {
	for i := range m.links() {
		link := &m.State.Links[i]
		for _, own := range link.Addrs {
			if !own.IsSingleIP() && own.Contains(addr) {
				return link, own.Masked()
			}
		}
	}
	return nil, netip.Prefix{}
}

// connections returns the conntrack entries that have an endpoint as their client, before or after NAT.
func (m *machine) connections(client netip.AddrPort) []*host.Connection {
	if m.tracked == nil && m.State != nil {
		m.tracked = map[netip.AddrPort][]*host.Connection{}
		for i := range m.State.Conntrack {
			c := &m.State.Conntrack[i]
			m.tracked[c.Original.Src] = append(m.tracked[c.Original.Src], c)
			if c.Reply.Dst != c.Original.Src {
				m.tracked[c.Reply.Dst] = append(m.tracked[c.Reply.Dst], c)
			}
		}
	}
	return m.tracked[client]
}
