package firewall

import (
	"net/netip"
	"strings"

	"synpath/capture/packet"
)

// The host of every test. Each address has an IPv6 counterpart: 10.0.1.2 is fd00:0:1::2.
//
//	10.1.0.0/16 ── e0 10.0.0.1/24 ┌──────┐ br0 10.0.2.1/24 ┬ p0
//	                              │ host │─────────────────┤
//	10.2.0.0/16 ── e1 10.0.1.1/24 └──────┘                 └ p1
type testNetwork struct{}

var (
	testAddrs  = map[string]string{"e0": "10.0.0.1", "e1": "10.0.1.1", "br0": "10.0.2.1"}
	testRoutes = map[string]string{"10.0.0.0/24": "e0", "10.0.1.0/24": "e1", "10.0.2.0/24": "br0", "10.1.0.0/16": "e0",
		"10.2.0.0/16": "e1"}
)

var (
	hostMAC = packet.MAC{2, 0, 0, 0, 0, 1}
	nearMAC = packet.MAC{2, 0, 0, 0, 0, 2} // behind p0
	farMAC  = packet.MAC{2, 0, 0, 0, 0, 3} // behind p1, and of every neighbour
)

// inVersion returns an IPv4 address or network in the given IP version.
func inVersion(text string, v6 bool) string {
	if !v6 {
		return text
	}
	text, length, _ := strings.Cut(text, "/")
	octets := strings.Split(text, ".")
	addr := netip.MustParseAddr("fd00:" + octets[1] + ":" + octets[2] + "::" + octets[3]).String()
	return addr + map[string]string{"8": "/16", "16": "/32", "24": "/48", "31": "/127"}[length]
}

func (n testNetwork) Route(q RouteQuery) Route {
	dst := q.Dst.Addr()
	if n.AddrType(dst, "") == Local {
		return Route{Type: Local}
	}
	for network, iface := range testRoutes {
		if netip.MustParsePrefix(inVersion(network, dst.Is6())).Contains(dst) {
			return Route{Type: Unicast, Ifaces: []string{iface}}
		}
	}
	return Route{Type: Unreachable}
}

func (n testNetwork) AddrType(addr netip.Addr, iface string) AddrType {
	for name := range testAddrs {
		if n.Address(name, addr) == addr && (iface == "" || iface == name) {
			return Local
		}
	}
	if addr.IsLoopback() && (iface == "" || iface == loopback) {
		return Local
	}
	return Unicast
}

func (testNetwork) Address(iface string, toward netip.Addr) netip.Addr {
	if testAddrs[iface] == "" || !toward.IsValid() {
		return netip.Addr{}
	}
	return netip.MustParseAddr(inVersion(testAddrs[iface], toward.Is6()))
}

func (testNetwork) IsBridge(iface string) bool { return iface == "br0" }
