package firewall

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/internal/phrase"
)

const recordings = "../../testdata/pcaps"

// recorded reads the rules of a host of a recorded case. Any of its files may be missing.
func recorded(t *testing.T, folder string) *Ruleset {
	file := func(name string) []byte {
		content, _ := os.ReadFile(filepath.Join(recordings, folder, name))
		return content
	}
	return parse(t, host.FirewallDump{IPTables: file("iptables-save.txt"), IP6Tables: file("ip6tables-save.txt"),
		NFT: file("nft.json")}, host.FirewallDump{})
}

func TestRecordedRulesAreAllReadable(t *testing.T) {
	files, _ := filepath.Glob(recordings + "/*/*/nft.json")
	count := 0
	for _, file := range files {
		for _, table := range recorded(t, strings.TrimPrefix(filepath.Dir(file), recordings)).tables {
			for _, c := range table.ordered {
				for _, r := range c.compiled() {
					if count++; slices.ContainsFunc(r.instructions,
						func(s instruction) bool { v, _ := s.(verdict); return v == unreadable }) {
						t.Errorf("%s: %s", file, r.Text())
					}
				}
			}
		}
	}
	if count == 0 {
		t.Error("no rules found")
	}
}

func TestLibvirtMasqueradesInsideItsBridge(t *testing.T) {
	rs := recorded(t, "virbr0-snat/kvm-host")
	trip := Trip{Entry: Bridged, In: "virbr0",
		Packet: Packet{Src: at("192.168.122.9:49240"), Dst: at("10.244.2.2:80"), Proto: packet.ProtoTCP}}
	if got := summary(rs.Walk(trip)); got != "left" {
		t.Errorf("without br_netfilter: %s", got)
	}
	trip.BridgeNetfilter = true
	r := rs.Walk(trip.seen(Seen{Fate: Left, Src: at("192.168.122.1:49240"), Counted: true}))
	want := "left\nmasquerade POSTROUTING > LIBVIRT_PRT: -s 192.168.122.0/24 ! -d 192.168.122.0/24 -p tcp -j MASQUERADE " +
		"--to-ports 1024-65535"
	if diff := cmp.Diff(want, summary(r)); diff != "" {
		t.Fatal(diff)
	}
	fix := r.Events[0].Bypass(Class{Src: netip.MustParsePrefix("192.168.122.0/24"), Dst: netip.MustParsePrefix("10.244.0.0/16")})
	if want := "iptables -t nat -I POSTROUTING -s 192.168.122.0/24 -d 10.244.0.0/16 -j RETURN"; fix != want ||
		r.Events[0].Owner() != "libvirt" || !r.Events[0].Packet.Bridged {
		t.Errorf("got %q for %+v", fix, r.Events[0])
	}
}

func TestFirewalldRejects(t *testing.T) {
	for _, backend := range []string{"iptables", "nftables"} {
		trip := synTo("10.0.0.1:8080")
		stops := recorded(t, "firewalld-"+backend+"/w1").Walk(trip).Stops()
		if len(stops) != 1 || !stops[0].Certain || stops[0].Kind != Reject || stops[0].Owner() != "firewalld" {
			t.Errorf("%s: got %+v", backend, stops)
		}
	}
}

func TestOwners(t *testing.T) {
	for _, test := range []struct{ owner, table, rules string }{
		{"Docker", "nat", "-A POSTROUTING -s 10.0.0.0/16 ! -o docker0 -j MASQUERADE"},
		{"Docker", "nat", ":DOCKER -\n-A POSTROUTING ! -o br-0123456789ab -j MASQUERADE"},
		{"Docker", "filter", ":DOCKER -\n:FORWARD DROP"},
		{"", "filter", "-A FORWARD -j DOCKER-USER\n-A DOCKER-USER -j DROP"},
		{"", "filter", ":DOCKER -\n-A FORWARD ! -o docker0 -j DROP"},
		{"", "filter", ":FORWARD DROP"},
		{"", "filter", "-A FORWARD -j REJECT --reject-with icmp-host-prohibited"},
		{"ufw", "filter", ":DOCKER -\n:ufw-user-input -\n:FORWARD DROP"},
		{"ufw", "filter", "-A FORWARD -j ufw-user-forward\n-A ufw-user-forward -j DROP"},
		{"Calico", "raw", `-A PREROUTING -m comment --comment "cali:mPIOOWmbH3iO0R90" -m rpfilter --validmark -j DROP`},
		{"Cilium", "nat", "-A POSTROUTING -j CILIUM_POST_nat\n-A CILIUM_POST_nat ! -o cilium_+ -j MASQUERADE"},
		{"Weave", "nat", "-A POSTROUTING -j WEAVE\n-A WEAVE -j MASQUERADE"},
		{"flannel", "nat", `-A POSTROUTING -m comment --comment "flanneld masq" -j MASQUERADE`},
		{"kube-router", "filter", "-A FORWARD -j KUBE-POD-FW-ABC\n-A KUBE-POD-FW-ABC -m mark ! --mark 0x10000/0x10000 -j REJECT"},
		{"CNI portmap", "nat", "-A PREROUTING -j CNI-DN-abc\n-A CNI-DN-abc -j DNAT --to-destination 10.0.1.3"},
		{"Docker", "raw", "-A PREROUTING -d 10.0.1.2/32 ! -i docker0 -j DROP"},
		{"Docker", "raw", "-A PREROUTING -d 10.0.1.2/32 ! -i br-0123456789ab -p tcp -m tcp --dport 80 -j DROP"},
		{"", "filter", "-A FORWARD -d 10.0.1.2/32 ! -i docker0 -j DROP"},
		{"Shorewall", "filter", ":shorewall -\n-A FORWARD -j net-loc\n-A net-loc -j DROP"},
		{"Proxmox", "filter", "-A FORWARD -j PVEFW-FORWARD\n-A PVEFW-FORWARD -j tap100i0-IN\n-A tap100i0-IN -j DROP"},
		{"OpenWrt", "filter", `-A FORWARD -m comment --comment "!fw3" -j REJECT`},
		{"libvirt", "filter", "-A FORWARD -j libvirt-out\n-A libvirt-out -g FO-vnet0\n-A FO-vnet0 -j DROP"},
		{"fail2ban", "filter", "-A FORWARD -j f2b-sshd\n-A f2b-sshd -s 10.0.0.2/32 -j REJECT"},
	} {
		events := parse(t, iptables(saved(test.table, test.rules)), host.FirewallDump{}).Walk(synTo("10.0.1.2:80")).Events
		if len(events) != 1 || events[0].Owner() != test.owner {
			t.Errorf("%s: want one event of %q, got %+v", test.rules, test.owner, events)
		}
	}
}

func TestNoFixWhereNoneIsSafe(t *testing.T) {
	for _, change := range [][2]string{
		{`"FORWARD"`, `"x; flush ruleset"`},
		{`"ip"`, `"ip"`}, // iptables-nft made the table, and the host has no iptables
		{`"handle": 1}}`, `"handle": 1, "flags": ["owner", "persist"]}}`},
	} {
		dump := host.FirewallDump{NFT: []byte(strings.ReplaceAll(nftFilter, change[0], change[1]))}
		drop := parse(t, dump, dump).Walk(synTo("10.0.1.2:80")).Events[0]
		if fix := drop.Bypass(drop.Class()); fix != "" {
			t.Errorf("%s: got %q", change[1], fix)
		}
	}
	drop := parse(t, iptables(saved("filter", ":FORWARD DROP")), host.FirewallDump{}).Walk(synTo("10.0.1.2:80")).Events[0]
	for _, class := range []Class{{}, {In: "a$(id)b"}, {Dst: netip.MustParsePrefix("fd00::/8")}} {
		if fix := drop.Bypass(class); fix != "" {
			t.Errorf("%+v: got %q", class, fix)
		}
	}
}

func TestAcceptLeavesPolicyAndServiceGuardsInForce(t *testing.T) {
	const (
		calico = "-A FORWARD -j cali-FORWARD\n-A cali-FORWARD -o cali1 -j DROP\n"
		ipvs   = "-A INPUT -j KUBE-IPVS-FILTER\n-A KUBE-IPVS-FILTER -p tcp --dport 8080 -j REJECT\n"
		flow   = " -s 10.0.0.2 -d 10.0.1.2 -p tcp --dport 80 -j ACCEPT"
	)
	for _, test := range []struct{ rules, dst, want string }{
		{calico + "-A FORWARD -j REJECT", "10.0.1.2:80", "iptables -I FORWARD 2" + flow},
		{":FORWARD DROP\n" + calico, "10.0.1.2:80", "iptables -A FORWARD" + flow},
		{"-A FORWARD -j REJECT\n" + calico, "10.0.1.2:80", ""},
		{"-A FORWARD -j cali-FORWARD\n-A cali-FORWARD -j DROP", "10.0.1.2:80", ""},
		{ipvs, "10.0.0.1:8080", ""},
		{"-A INPUT -j DROP\n" + ipvs, "10.0.0.1:8080", ""},
		{"-A INPUT -j DROP\n" + ipvs, "10.0.0.1:80", "iptables -I INPUT -s 10.0.0.2 -d 10.0.0.1 -p tcp --dport 80 -j ACCEPT"},
	} {
		drop := parse(t, iptables(saved("filter", test.rules)), host.FirewallDump{}).Walk(synTo(test.dst)).Stops()[0]
		if got := drop.Bypass(drop.Class()); got != test.want {
			t.Errorf("%s:\ngot  %q\nwant %q", test.rules, got, test.want)
		}
	}
}

func TestAddedRuleNeedsNoTable(t *testing.T) {
	rs := parse(t, iptables(legacyHeader+saved("filter")), host.FirewallDump{})
	change := rs.Append(false, "nat", Postrouting, phrase.F("-o e1 -j MASQUERADE"))
	if want := "iptables-legacy -t nat -A POSTROUTING -o e1 -j MASQUERADE"; change.Command.String() != want {
		t.Errorf("got %q", change.Command)
	}
	edited := change.Edit(rs)
	if got := edited.Walk(synTo("10.0.1.2:80")).Final.Src.Addr().String(); got != "10.0.1.1" || !edited.UsesConntrack() {
		t.Errorf("the source is %s", got)
	}
	if rs.UsesConntrack() || len(rs.Walk(synTo("10.0.1.2:80")).Events) > 0 {
		t.Error("the edit changed the original")
	}
}

// TestBlocklistIsIndexed counts the rules that a walk tries, since a scan against a blocklist multiplies them.
func TestBlocklistIsIndexed(t *testing.T) {
	var rules []string
	for i := range 1000 {
		rules = append(rules, fmt.Sprintf("-A FORWARD -s 45.%d.%d.0/%d -j DROP", i>>8, i&255, 24+i%9),
			fmt.Sprintf("-A FORWARD -p tcp --dport %d -j DROP", 1000+i))
	}
	rs := parse(t, iptables(saved("filter", append(rules, "-A FORWARD -s 10.0.0.0/24 -j REJECT")...)), host.FirewallDump{})
	stop := rs.Walk(synTo("10.0.1.2:80")).Stops()[0]
	packet := []branch{{packetState: packetState{src: at("10.0.0.2:9"), dst: at("10.0.1.2:80")}}}
	if first := stop.Rule.chain.nextCandidate(0, packet); stop.Kind != Reject || first != len(rules) {
		t.Errorf("the walk starts at rule %d, and ends at %s", first, stop.Rule.Text())
	}
}

func TestCluster(t *testing.T) {
	dns := Service{Name: "default/kube-dns", Proto: 17, ClusterIP: at("10.96.0.10:53")}
	ipvs := host.FirewallDump{
		IPTables: []byte(saved("nat", `-A KUBE-SERVICES ! -s 10.244.0.0/16 -m comment --comment "Kubernetes service cluster `+
			`ip + port for masquerade purpose" `+
			"-m set --match-set KUBE-CLUSTER-IP dst,dst -j KUBE-MARK-MASQ")),
		IPSet: []byte("create KUBE-CLUSTER-IP hash:ip,port family inet\nadd KUBE-CLUSTER-IP 10.96.0.10,udp:53\n"),
	}
	for _, test := range []struct {
		rs                   *Ruleset
		serviceCIDR, podCIDR string
		service              Service
	}{
		{recorded(t, "firewalld-iptables/w1"), "", "10.32.0.0/16", dns},
		{recorded(t, "firewalld-nftables/w1"), "10.96.0.0/12", "10.32.0.0/16", dns},
		{parse(t, ipvs, ipvs), "", "10.244.0.0/16", Service{Proto: 17, ClusterIP: dns.ClusterIP}},
		{recorded(t, "no-endpoints/cp"), "", "10.244.0.0/16", Service{
			Name: "default/empty", Proto: 6, ClusterIP: at("10.97.207.142:80"),
		}},
		{recorded(t, "metallb-l2/cp"), "", "10.244.0.0/16", Service{
			Name: "default/ingress-111", Proto: 6, ClusterIP: at("10.108.113.111:80"), NodePort: 32042,
			External: []netip.AddrPort{at("172.31.3.111:80")},
		}},
	} {
		got := test.rs.Cluster()
		got.Services = slices.DeleteFunc(got.Services, func(s Service) bool { return s.Name != test.service.Name })
		want := Cluster{PodCIDRs: appendCIDR(nil, test.podCIDR), ServiceCIDRs: appendCIDR(nil, test.serviceCIDR),
			Services: []Service{test.service}}
		if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.AddrPort{}, netip.Prefix{})); diff != "" {
			t.Error(diff)
		}
	}
}

func TestMapElementNamesTheService(t *testing.T) {
	nft := newNFTWriter("kube-proxy")
	nft.chain("filter-forward", `, "type": "filter", "hook": "forward", "prio": -110, "policy": "accept"`)
	nft.rule("reject-chain", `{"reject": {"type": "icmp", "expr": "port-unreachable"}}`)
	nft.rule("filter-forward",
		`{"vmap": {"key": {"concat": [{"payload": {"protocol": "ip", "field": "daddr"}}, {"meta": {"key": "l4proto"}}, `+
			`{"payload": {"protocol": "th", "field": "dport"}}]}, "data": "@no-endpoint-services"}}`)
	nft.object("map", `"name": "no-endpoint-services", "elem": [[{"elem": {"val": {"concat": ["10.2.0.9", "tcp", 80]}, `+
		`"comment": "default/empty:http"}}, `+
		`{"goto": {"target": "reject-chain"}}]]`)
	rs := parse(t, host.FirewallDump{NFT: nft.done()}, host.FirewallDump{})
	if stops := rs.Walk(synTo("10.2.0.9:80")).Stops(); len(stops) != 1 || stops[0].Jumps[0].Comment() != "default/empty:http" {
		t.Errorf("got %+v", stops)
	}
	if services := rs.Cluster().Services; len(services) != 1 || services[0].Name != "default/empty" ||
		!slices.Contains(services[0].External, at("10.2.0.9:80")) {
		t.Errorf("got %+v", services)
	}
}
