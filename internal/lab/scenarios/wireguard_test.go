package scenarios

import (
	"strings"

	"synpath/internal/lab"
)

// A vpn is a laptop that reaches a home network through WireGuard, and through a port that the home's router forwards.
//
//	laptop 198.51.100.7 ── wan ── 198.51.100.2 router 192.168.1.1 ── lan ─┬─ 192.168.1.5  gateway
//	   wg0 10.8.0.2                                                       │           wg0 10.8.0.1
//	                                                                      └─ 192.168.1.10 nas :80
type vpn struct {
	laptop, router, gateway, nas *lab.Host
	wan                          *lab.Bridge
	laptopKey, gatewayKey        string
}

func (n *network) vpn(inKernel bool) (v vpn) {
	lab.RequireTools(n.t, "wg")
	lan := n.segment("lan")
	v.wan = n.segment("wan")
	v.laptop, v.router = n.hostOn(v.wan, "laptop", "198.51.100.7/24"), n.hostOn(lan, "router", "192.168.1.1/24")
	v.gateway, v.nas = n.hostOn(lan, "gateway", "192.168.1.5/24"), n.hostOn(lan, "nas", "192.168.1.10/24")
	v.wan.PlugAt("to-router", v.router, "wan0", "198.51.100.2/24")
	v.router.Sh(`ip route add default via 198.51.100.1; iptables -t nat -A POSTROUTING -o wan0 -j MASQUERADE
		iptables -t nat -A PREROUTING -i wan0 -p udp --dport 51820 -j DNAT --to 192.168.1.5`)
	v.gateway.Gateway("192.168.1.1")
	v.nas.Sh("ip route add default via 192.168.1.1; ip route add 10.8.0.0/24 via 192.168.1.5")
	v.nas.ServeWeb(80)
	v.laptopKey, v.gatewayKey = n.wireGuard(v.laptop, "10.8.0.2/24", inKernel), n.wireGuard(v.gateway, "10.8.0.1/24", inKernel)
	v.gateway.Shf("wg set wg0 peer %s allowed-ips 10.8.0.2/32", v.laptopKey)
	v.laptop.Shf(`wg set wg0 peer %s allowed-ips 10.8.0.0/24,192.168.1.0/24 endpoint 198.51.100.2:51820
		ip route add 192.168.1.0/24 dev wg0`, v.gatewayKey)
	return v
}

// wireGuard adds wg0, and returns its public key.
func (n *network) wireGuard(h *lab.Host, address string, inKernel bool) string {
	if inKernel {
		h.Sh("ip link add wg0 type wireguard")
	} else {
		lab.RequireTools(n.t, "wireguard-go")
		h.Start("WG_I_PREFER_BUGGY_USERSPACE_TO_POLISHED_KMOD=1", "wireguard-go", "-f", "wg0")
		h.Await("test -S /run/wireguard/wg0.sock")
	}
	return strings.TrimSpace(h.Shf(`umask 077; wg genkey >/run/key; wg set wg0 private-key /run/key listen-port 51820
		ip addr add %s dev wg0; ip link set wg0 up; wg pubkey </run/key`, address))
}

var toNAS = curl("laptop", "http://192.168.1.10")

func wireGuardScenarios(prefix string, inKernel bool) []scenario {
	with := func(fault func(vpn)) func(*network) { return func(n *network) { fault(n.vpn(inKernel)) } }
	all := []scenario{
		{name: "healthy", build: with(func(vpn) {}), outcome: "ok"},
		{
			name:   "no-peer",
			build:  with(func(v vpn) { v.laptop.Shf("wg set wg0 peer %s allowed-ips 10.8.0.0/24", v.gatewayKey) }),
			causes: []cause{{code: "tunnel-blocked", host: "laptop", says: "AllowedIPs"}},
		},
		{
			name:   "source-not-allowed",
			build:  with(func(v vpn) { v.gateway.Shf("wg set wg0 peer %s allowed-ips 10.8.0.3/32", v.laptopKey) }),
			causes: []cause{{code: "tunnel-blocked", host: "gateway", says: "AllowedIPs"}},
		},
		{
			name:   "port-blocked",
			build:  with(func(v vpn) { v.gateway.Sh("iptables -A INPUT -p udp -j DROP") }),
			causes: []cause{{code: "tunnel-blocked", host: "gateway", rule: []string{"INPUT", "udp"}}},
		},
		{
			name:   "unknown-key",
			build:  with(func(v vpn) { v.gateway.Shf("wg set wg0 peer %s remove", v.laptopKey) }),
			causes: []cause{{code: "tunnel-blocked", host: "gateway", says: "public key"}}, noRepair: true,
		},
		{
			name:   "wrong-port",
			build:  with(func(v vpn) { v.gateway.Sh("wg set wg0 listen-port 51821") }),
			causes: []cause{{code: "tunnel-blocked", says: "listens on port 51821"}}, noRepair: true,
		},
		{
			name: "routed-into-itself",
			build: with(func(v vpn) {
				v.laptop.Shf("wg set wg0 peer %s allowed-ips 0.0.0.0/0; ip route add 198.51.100.2 dev wg0", v.gatewayKey)
			}),
			causes: []cause{{code: "tunnel-blocked", host: "laptop", says: "back into wg0"}}, noRepair: true,
		},
		{
			name:   "blocked-by-switch",
			build:  with(func(v vpn) { v.wan.Host.NFT(bridgeFilter("udp dport 51820 drop")) }),
			causes: []cause{{code: "tunnel-blocked", says: "handshake"}}, noRepair: true,
		},
		{
			name:  "no-route-back",
			build: with(func(v vpn) { v.nas.Sh("ip route del 10.8.0.0/24") }),
			causes: []cause{{code: "asymmetric-route",
				says: "10.8.0.0/24 via 192.168.1.5"}}, alsoTrue: []string{"arp-unanswered"},
		},
	}
	if inKernel { // The first three show all that differs from user space.
		all = all[:3]
	}
	for i := range all {
		all[i].name, all[i].probe = prefix+all[i].name, toNAS
		if inKernel {
			all[i].module, all[i].recorded = "wireguard", true
		}
	}
	return all
}

var (
	_ = register(wireGuardScenarios("wireguard-go-", false))
	_ = register(wireGuardScenarios("wireguard-", true))
)

var _ = register([]scenario{
	{
		name: "vpn-of-another-kind",
		build: func(n *network) { // wireguard-go, with its socket hidden, stands for any program behind a tun device
			n.vpn(false).laptop.Sh("ip route add 10.77.0.0/16 dev wg0; mount -t tmpfs tmpfs /run/wireguard")
		},
		probe:  curl("laptop", "http://10.77.0.1"),
		causes: []cause{{code: "lost-between-hosts", host: "laptop", says: "goes into the tunnel wg0"}}, noRepair: true,
	},
	{
		name: "vpn-covers-the-lan",
		build: func(n *network) { // as when a peer offers a route to the network that the host is on
			client, _, _ := n.pair()
			n.wireGuard(client, "10.8.0.2/32", false)
			client.Sh("ip route add 10.1.0.0/24 dev wg0 table 52; ip rule add pref 5270 lookup 52")
		},
		probe: toNeighbour, causes: []cause{{code: "wrong-route", host: "client", says: "neighbour on eth0"}},
	},
})
