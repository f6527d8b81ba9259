package scenarios

import (
	"net"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"

	"synpath/internal/lab"
)

// tcFilter attaches a classic BPF program that gives every IPv4 packet one verdict: 0 passes it, and 2 drops it.
func (n *network) tcFilter(h *lab.Host, iface, hook string, verdict int) {
	lab.RequireTools(n.t, "tc")
	h.Shf("tc qdisc replace dev %s clsact; tc filter add dev %[1]s %s pref 9 protocol ip bpf da bytecode '1,6 0 0 %d'",
		iface, hook, verdict)
}

// xdpGuard attaches a program named guard that drops every frame longer than ARP's.
func (n *network) xdpGuard(h *lab.Host, iface string) {
	const arpFrameLen, xdpDrop, xdpPass = 60, 1, 2
	h.Do(func() error {
		program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "guard", Type: ebpf.XDP, Instructions: asm.Instructions{
			asm.LoadMem(asm.R2, asm.R1, 0, asm.Word), asm.LoadMem(asm.R3, asm.R1, 4, asm.Word), asm.Add.Imm(asm.R2, arpFrameLen),
			asm.Mov.Imm(asm.R0, xdpPass), asm.JGE.Reg(asm.R2, asm.R3, "exit"), asm.Mov.Imm(asm.R0, xdpDrop),
			asm.Return().WithSymbol("exit"),
		}})
		if err != nil {
			return err
		}
		defer program.Close()
		nic, err := net.InterfaceByName(iface)
		if err != nil {
			return err
		}
		attached, err := link.AttachXDP(link.XDPOptions{Program: program, Interface: nic.Index, Flags: link.XDPGenericMode})
		if err == nil {
			n.t.Cleanup(func() { _ = attached.Close() })
		}
		return err
	})
}

// In these something other than netfilter drops the packet.
var _ = register([]scenario{
	{
		name: "tc-ingress-drop", recorded: true,
		build: func(n *network) { n.tcFilter(n.routed().router, "eth0", "ingress", 2) },
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "tc-drop", host: "router", says: "eth0"}},
	},
	{
		name:  "tc-egress-drops-the-reply",
		build: func(n *network) { n.tcFilter(n.routed().server, "eth0", "egress", 2) },
		probe: acrossRouter, causes: []cause{{code: "tc-drop", host: "server", says: "reply"}},
	},
	{
		name: "tc-redirect",
		build: func(n *network) {
			lab.RequireTools(n.t, "tc")
			n.routed().router.Sh(`ip link add sink type veth peer name sink-peer
				tc qdisc add dev eth0 ingress
				tc filter add dev eth0 ingress protocol ip u32 match ip dport 80 0xffff action mirred egress redirect dev sink`)
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "tc-drop", host: "router", says: "redirect dev sink"}},
	},
	{
		name: "tc-filter-is-not-to-blame",
		build: func(n *network) {
			router := n.routed().router
			n.tcFilter(router, "eth0", "ingress", 0)
			router.Sh("iptables -A FORWARD -p tcp --dport 80 -j DROP")
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "router"}},
	},
	{
		name:  "xdp-drop",
		build: func(n *network) { n.xdpGuard(n.routed().server, "eth0") },
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "tc-drop", host: "server", says: "guard"}}, noRepair: true,
	},
	{
		name: "ipsec-policy-blocks",
		build: func(n *network) {
			n.routed().router.Sh("ip xfrm policy add src 10.1.0.0/24 dst 10.2.0.0/24 dir fwd action block")
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "ipsec-policy", host: "router", says: "block"}},
		repair: func(n *network) { n.hosts["router"].Sh("ip xfrm policy flush") },
	},
	{
		name: "ipsec-without-keys",
		build: func(n *network) {
			n.routed().router.Sh(`ip xfrm policy add src 10.1.0.0/24 dst 10.2.0.0/24 dir out \
				tmpl src 10.2.0.1 dst 10.2.0.2 proto esp mode tunnel`)
		},
		probe:  acrossRouter,
		causes: []cause{{code: "ipsec-policy", host: "router", says: "no keys"}},
		repair: func(n *network) { n.hosts["router"].Sh("ip xfrm policy flush") },
	},
	{
		name: "ipsec-expects-encryption",
		build: func(n *network) {
			n.routed().server.Sh("ip xfrm policy add src 10.1.0.0/24 dst 10.2.0.2 dir in tmpl proto esp mode transport")
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "ipsec-policy", host: "server", says: "not encrypted"}},
		repair: func(n *network) { n.hosts["server"].Sh("ip xfrm policy flush") },
	},
	{
		name: "ipsec-policy-for-others",
		build: func(n *network) {
			n.routed().router.Sh("ip xfrm policy add src 10.1.0.0/24 dst 10.7.0.0/24 dir fwd action block")
		},
		probe: acrossRouter, outcome: "ok",
	},
})
