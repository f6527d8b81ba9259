package diagnose

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
)

func ip(text string) capture.Addr { return capture.AddrOf(netip.MustParseAddr(text)) }

func endpoint(text string) capture.Endpoint { return capture.EndpointOf(netip.MustParseAddrPort(text)) }

// altered returns a recording's evidence and flows, and its named host, for a test to change.
func altered(t *testing.T, name, hostName string) (*capture.Evidence, *correlate.Result, *capture.Host) {
	t.Helper()
	evidence := load(t, recordingDir(t, name))
	return evidence, correlate.Correlate(evidence, correlate.Options{}), hostNamed(t, evidence, hostName)
}

func hostNamed(t *testing.T, evidence *capture.Evidence, name string) *capture.Host {
	t.Helper()
	i := slices.IndexFunc(evidence.Hosts, func(h *capture.Host) bool { return h.Name == name })
	if i < 0 {
		t.Fatalf("there is no host %s", name)
	}
	return evidence.Hosts[i]
}

func rose(h *capture.Host, counters ...string) {
	h.State.CountersBefore, h.State.Counters = host.Counters{}, host.Counters{}
	for _, counter := range counters {
		h.State.CountersBefore[counter], h.State.Counters[counter] = 0, 3
	}
}

func dropped(h *capture.Host, path *correlate.Path, reason string) {
	h.State.Drops = []host.Drop{{Reason: reason, Proto: packet.ProtoTCP, Flags: packet.SYN, Src: path.Origin.Src.AddrPort(),
		Dst: path.Origin.Dst.AddrPort(), Count: 3}}
}

func filterRules(h *capture.Host, rules string) {
	h.State.Firewall = host.FirewallDump{IPTables: []byte("*filter\n:INPUT ACCEPT [0:0]\n:FORWARD ACCEPT [0:0]\n:OUTPUT ACCEPT " +
		"[0:0]\n" + rules + "\nCOMMIT\n")}
}

// In tc-drop, the router loses a SYN that neither its rules nor its routes stop.
func TestWhatTheRouterRecorded(t *testing.T) {
	const drop = "[3:180] -A FORWARD -p tcp -m tcp --dport 80 -j DROP"
	for _, c := range []struct {
		name       string
		change     func(*capture.Host, *correlate.Path)
		want, says string
	}{
		{"table full", func(h *capture.Host, _ *correlate.Path) { rose(h, host.ConntrackDrop, host.ConntrackEarlyDrop) },
			"conntrack-full router", "seen"},
		{"table at its limit", func(h *capture.Host, _ *correlate.Path) {
			h.State.Sysctls["net.netfilter.nf_conntrack_count"] = h.State.Sysctls[topology.ConntrackMax]
		}, "conntrack-full router", "inferred"},
		{"a clash with no NAT", func(h *capture.Host,
			_ *correlate.Path) {
			rose(h, host.ConntrackDrop, host.ConntrackInsertFailed)
		}, "lost-in-host router", ""},
		{"a clash under masquerade", func(h *capture.Host, _ *correlate.Path) {
			rose(h, host.ConntrackDrop, host.ConntrackInsertFailed)
			h.State.Firewall = host.FirewallDump{IPTables: []byte("*nat\n:POSTROUTING ACCEPT [0:0]\n[3:180] -A POSTROUTING -j " +
				"MASQUERADE\nCOMMIT\n")}
		}, "snat-port-collision router", "insert_failed"},
		{"the kernel bears a rule out", func(h *capture.Host, p *correlate.Path) {
			filterRules(h, drop)
			dropped(h, p,
				forward.NetfilterDrop)
		}, "firewall-drop router", "router seen"},
		{"the kernel acquits a rule", func(h *capture.Host,
			p *correlate.Path) {
			filterRules(h, drop)
			dropped(h, p, "TC_INGRESS")
		}, "tc-drop router", "TC_INGRESS"},
		{"the kernel knows of no saved rule", func(h *capture.Host, p *correlate.Path) { dropped(h, p, forward.NetfilterDrop) },
			"firewall-drop router", "No saved rule matches"},
		{"a counter that stood still acquits a rule", func(h *capture.Host, _ *correlate.Path) {
			filterRules(h, drop)
			h.State.FirewallBefore = h.State.Firewall
		}, "lost-in-host router", ""},
		{"two rules that may match", func(h *capture.Host, _ *correlate.Path) {
			filterRules(h, "[1:60] -A FORWARD -m limit --limit 1/sec -j DROP\n[1:60] -A FORWARD -m recent --rcheck -j DROP")
		}, "lost-in-host router", "2 rules may stop it"},
		{"forwarding is off ahead of a rule", func(h *capture.Host, _ *correlate.Path) {
			filterRules(h, drop)
			h.State.Sysctls["net.ipv4.conf.eth0.forwarding"] = "0"
		}, "firewall-drop router, forwarding-off router", "No packet got this far"},
		{"a queue", func(h *capture.Host, _ *correlate.Path) {
			filterRules(h, "[3:180] -A FORWARD -j NFQUEUE --queue-num 3")
		}, "lost-in-host router", "such as an IPS"},
		{"a transparent proxy", func(h *capture.Host, _ *correlate.Path) {
			h.State.Firewall = host.FirewallDump{IPTables: []byte("*mangle\n:PREROUTING ACCEPT [0:0]\n-A PREROUTING -p tcp -j " +
				"TPROXY --on-port 15001\nCOMMIT\n")}
		}, "lost-in-host router", "transparent proxy"},
		{"the source is its own", func(h *capture.Host, p *correlate.Path) {
			own := netfacts.Single(p.Origin.Src.Addr.IP())
			links, routes := slices.Clone(h.State.Links), append(h.State.Routes,
				host.Route{Type: "local", Table: h.State.Rules[0].Table, Dst: own})
			links[0].Addrs = append(links[0].Addrs, own)
			h.State = &host.State{Links: links, Routes: routes, Rules: h.State.Rules, Sysctls: h.State.Sysctls}
		}, "rp-filter router", "accept_local was not saved"},
		{"the capture lost packets", func(h *capture.Host, _ *correlate.Path) { h.Sources[0].Dropped = 12 },
			"lost-in-host router", "lost 12 packets"},
		{"the capture ended too soon", func(h *capture.Host,
			p *correlate.Path) {
			filterRules(h, drop)
			p.Outcome = correlate.Unknown
		}, "firewall-drop router", ""},
		{"too soon, with no cause", func(_ *capture.Host, p *correlate.Path) { p.Outcome = correlate.Unknown }, "", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			evidence, result, router := altered(t, "tc-drop", "router")
			router.State.Conntrack = nil
			c.change(router, result.Paths[0])
			expect(t, Diagnose(evidence, result, capture.Ranges{}), c.want, c.says)
		})
	}
}

func TestMissingIsNotDropped(t *testing.T) {
	for says, change := range map[string]func(*capture.Evidence, *capture.Source){
		"lost 5 packets": func(_ *capture.Evidence, s *capture.Source) { s.Dropped = 5 },
		"may not have been running": func(_ *capture.Evidence, s *capture.Source) {
			s.First, s.Last = s.First+int64(time.Hour), s.Last+int64(time.Hour)
		},
		`has the filter "port 80"`: func(_ *capture.Evidence, s *capture.Source) { s.Text, s.Filter = true, "port 80" },
		"failed (connection refused)": func(e *capture.Evidence, _ *capture.Source) {
			e.Run = &capture.Run{Hosts: []capture.RunHost{{Name: "n2", Failure: "connection refused"}}}
		},
	} {
		t.Run(says, func(t *testing.T) {
			evidence, result, receiver := altered(t, "tunnel-switch", "n2")
			change(evidence, receiver.Sources[0])
			expect(t, Diagnose(evidence, result, capture.Ranges{}), "lost-between-hosts n1", says, "--hosts n1,n2")
		})
	}
}

func TestOtherTunnels(t *testing.T) {
	for kind, rule := range map[packet.TunnelKind]string{packet.IPIP: "-p 4", packet.Geneve: "-p udp -m udp --dport 6081"} {
		evidence, result, receiver := altered(t, "vxlan-blocked", "worker-b")
		filterRules(receiver, "[3:180] -A INPUT "+rule+" -j DROP")
		for _, hop := range result.Paths[0].Hops {
			if hop.Tunnel.Kind != packet.NoTunnel {
				hop.Tunnel.Kind, hop.Tunnel.Port = kind, map[packet.TunnelKind]uint16{packet.Geneve: packet.GenevePort}[kind]
			}
		}
		expect(t, Diagnose(evidence, result, capture.Ranges{}), "tunnel-blocked worker-b", rule)
	}
}

func TestNoRuleIsBlamedForIPVSOrEBPF(t *testing.T) {
	service := netip.MustParseAddrPort("10.101.222.70:80")
	for want, table := range map[string][]host.VirtualService{
		"DNAT by IPVS":          {{Proto: packet.ProtoTCP, Addr: service, Backends: []host.Backend{{Weight: 1}}}},
		"DNAT by no saved rule": nil,
	} {
		evidence, result, node := altered(t, "forwarding-off", "worker-a")
		filterRules(node, "")
		node.State.IPVS = table
		remark := Diagnose(evidence, result, capture.Ranges{}).Explain(result.Paths[0]).Rewrites[0]
		if !strings.HasPrefix(remark.Text.String(), want) || remark.Rule != nil {
			t.Errorf("got %+v, want %s", remark, want)
		}
	}
}

func TestNoEndpointsWithoutARule(t *testing.T) {
	evidence, result, node := altered(t, "no-endpoints", "worker-a")
	filterRules(node, "")
	const want = "no-endpoints worker-a, port-closed worker-b"
	expect(t, Diagnose(evidence, result, capture.Ranges{}), want, "matches no running pod")

	evidence.Cluster = nil
	node.State.IPVS = []host.VirtualService{{Proto: packet.ProtoTCP, Addr: netip.MustParseAddrPort("10.97.207.142:80")}}
	expect(t, Diagnose(evidence, result, capture.Ranges{}), want, "IPVS on worker-a has no backend")
}

func TestTracedCommand(t *testing.T) {
	unseen := func(proto, remote, errno string) capture.Socket {
		return capture.Socket{Proto: proto, Remote: netip.MustParseAddrPort(remote), Errno: errno, Unseen: true}
	}
	worked := capture.Socket{Proto: "tcp", Remote: netip.MustParseAddrPort("10.2.0.2:80"), Answered: true}
	for _, c := range []struct {
		name       string
		command    capture.Command
		want, says string
	}{
		{"dropped in OUTPUT", capture.Command{Exits: []int{28}, Sockets: []capture.Socket{unseen("tcp", "10.2.0.2:23", "")}},
			"firewall-drop client, port-closed server", "iptables -I OUTPUT -s 10.1.0.2 -d 10.2.0.2 -p tcp --dport 23 -j ACCEPT"},
		{"in a pod, whose rules are not the node's",
			capture.Command{Netns: "app", Exits: []int{28}, Sockets: []capture.Socket{unseen("tcp", "10.2.0.2:23", "")}},
			"lost-in-host client", "were not saved"},
		{"no route", capture.Command{Exits: []int{7},
			Sockets: []capture.Socket{unseen("tcp", "[2001:db8::1]:80", "ENETUNREACH")}}, "no-route client", "2001:db8::1"},
		{"IPv6 fell back, and the server said no", capture.Command{Exits: []int{22},
			Sockets: []capture.Socket{unseen("tcp", "[2001:db8::1]:80", "ENETUNREACH"), worked}},
			"!unexplained client", "above TCP"},
		{"the resolver's idle socket", capture.Command{Exits: []int{22},
			Sockets: []capture.Socket{unseen("udp", "10.2.0.2:80", ""), worked}}, "!unexplained client", ""},
		{"it worked in the end",
			capture.Command{Exits: []int{0}, Sockets: []capture.Socket{unseen("tcp", "10.2.0.2:23", ""), worked}}, "", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			evidence, result, client := altered(t, "asymmetric-healthy", "client")
			filterRules(client, "[1:60] -A OUTPUT -p tcp -m tcp --dport 23 -j DROP")
			c.command.Host, c.command.Args = "client", []string{"curl"}
			evidence.Run = &capture.Run{Command: &c.command}
			d := Diagnose(evidence, result, capture.Ranges{})
			expect(t, d, c.want, c.says)
			checkSound(t, d, result)
		})
	}
}

func TestKubeProxyRulesStandInForTheCluster(t *testing.T) {
	evidence, result, _ := altered(t, "firewalld-nftables", "w1")
	evidence.Cluster = nil
	if got := Diagnose(evidence, result, capture.Ranges{}).Name(ip("10.100.0.9")).String(); got != "a service address" {
		t.Errorf("an unused cluster IP is %q", got)
	}
	only6 := topology.Namespace{State: &host.State{Firewall: host.FirewallDump{IP6Tables: []byte(":KUBE-SERVICES - [0:0]")}}}
	if !only6.RunsKubeProxy() {
		t.Error("kube-proxy is missed on a node that has only IPv6")
	}
}

func TestKubeProxyIsNotBypassedForAStrayClusterIP(t *testing.T) {
	evidence, result, _ := altered(t, "firewalld-nftables", "w2")
	path := result.Paths[slices.IndexFunc(result.Paths, func(p *correlate.Path) bool { return p.Origin.Dst.Port == 8181 })]
	result.Paths, path.Origin.Dst, path.ICMP.Code = []*correlate.Path{path}, endpoint("10.96.0.10:81"), 3
	for i := range path.Hops {
		path.Hops[i].Dst = path.Origin.Dst
	}
	d := Diagnose(evidence, result, capture.Ranges{})
	if expect(t, d, "service-port w2", "default/kube-dns has no port 81/tcp"); strings.Contains(words(d), "nft insert") {
		t.Errorf("a way round the rule is offered:\n%s", words(d))
	}
}

func TestPortBlockedBySpanningTree(t *testing.T) {
	evidence, result, hypervisor := altered(t, "docker-bridge", "hv")
	filterRules(hypervisor, "")
	for i := range hypervisor.State.Links {
		hypervisor.State.Links[i].PortState = "blocking"
	}
	expect(t, Diagnose(evidence, result, capture.Ranges{}), "bridge-port hv", "spanning tree")
}

func TestSocketBoundToAnotherInterface(t *testing.T) {
	evidence, result, server := altered(t, "reject-reset", "server")
	server.State.Listeners = append(server.State.Listeners, host.Listener{Proto: packet.ProtoTCP, Port: 83, Iface: "lo"})
	expect(t, Diagnose(evidence, result, capture.Ranges{}), "firewall-reject router, firewall-reject server, port-closed server",
		"the interface lo")
}

func TestOverlayPacketSentToAnAddressThatTheNodeLacks(t *testing.T) {
	evidence, result, _ := altered(t, "vxlan-blocked", "worker-b")
	for _, hop := range result.Paths[0].Hops {
		if hop.Tunnel.Kind != packet.NoTunnel {
			hop.Tunnel.Dst = ip("172.31.3.77")
		}
	}
	expect(t, Diagnose(evidence, result, capture.Ranges{}), "tunnel-blocked worker-a",
		"172.31.3.77, which is not an address of that node")
}

func TestTheRepliesOfALastPingAreWalked(t *testing.T) {
	evidence, result, server := altered(t, "reply-drop-server", "server")
	filterRules(server, "[1:84] -A OUTPUT -p icmp -j DROP")
	result.Paths = result.Paths[:1]
	result.Paths[0].Proto, result.Paths[0].Outcome = correlate.ICMPEcho, correlate.Unknown
	expect(t, Diagnose(evidence, result, capture.Ranges{}), "firewall-drop server", "drops the reply")
}

func TestATunnelsFarEndIsKnownFromTheRequest(t *testing.T) {
	evidence, result, _ := altered(t, "tunnel-reply", "n1")
	path := result.Paths[0]
	path.ReplyHops = slices.DeleteFunc(path.ReplyHops, func(hop correlate.Hop) bool { return hop.Host.Name == "n1" })
	evidence.Neighbours, evidence.Cluster = nil, nil
	for _, h := range evidence.Hosts {
		h.State = nil
	}
	expect(t, Diagnose(evidence, result, capture.Ranges{}), "tunnel-blocked", "The network between n2 and n1")
}

func TestKernelShowsThatASocketTakesOnlyIPv6(t *testing.T) {
	evidence, result, server := altered(t, "reject-reset", "server")
	server.State.Listeners = append(server.State.Listeners, host.Listener{Proto: packet.ProtoTCP, Port: 83})
	path := result.Paths[slices.IndexFunc(result.Paths, func(p *correlate.Path) bool { return p.Origin.Dst.Port == 83 })]
	result.Paths = []*correlate.Path{path}
	dropped(server, path, "NO_SOCKET")
	expect(t, Diagnose(evidence, result, capture.Ranges{}), "port-closed server", "open only on IPv6 addresses")
}
