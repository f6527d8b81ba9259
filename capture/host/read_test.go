package host

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"
)

// samples are in the forms that the tools print. Those of IPVS and Geneve follow the programs' source.
var samples = map[string]string{
	LinksFile: `[{"ifindex":3,"ifname":"cni0","flags":["NO-CARRIER","UP"],"mtu":1450,
		"address":"02:00:00:00:00:01","promiscuity":0,
		"linkinfo":{"info_kind":"bridge","info_data":{"hello_timer":0.00,"nf_call_iptables":1,"nf_call_ip6tables":0}},
		"addr_info":[{"local":"10.244.1.1","prefixlen":24,"scope":"global"},{}]},
		{"ifindex":5,"link_index":2,"ifname":"veth1","flags":[],"master":"cni0","link_netnsid":0,"promiscuity":1,
		"linkinfo":{"info_kind":"veth","info_slave_kind":"bridge",
		"info_slave_data":{"state":"forwarding","hairpin":true,"id":"0x8001"}}},
		{"ifindex":6,"link":null,"ifname":"tunl0","address":"0.0.0.0",
		"linkinfo":{"info_kind":"ipip","info_data":{"remote":"any","local":"10.0.0.1"}}},
		{"ifindex":7,"ifname":"genev.1","linkinfo":{"info_kind":"geneve","info_data":{"external":true,"id":0,"port":6081}}}]`,
	RoutesFile: `[{"type":"unreachable","dst":"default","dev":"lo","metric":9,"pref":"medium"},
		{"dst":"default","via":{"family":"inet6","host":"fe80::1"},"dev":"e0"}]
		[{"dst":"10.1.0.0/16","encap":"ip","id":7,"src":"0.0.0.0","dst":"192.0.2.1","tos":0,"dev":"vx","table":"200"}]`,
	RulesFile: `[{"priority":5,"not":null,"src":"10.0.0.0","srclen":8,"fwmark":"0xca6c","ipproto":"udp","dport":53,
		"uid_start":0,"table":"254","suppress_prefixlen":0}]`,
	NeighboursFile: `[{"dst":"10.0.0.9","dev":"eth0","state":["FAILED"]}]`,
	SysctlFile: "net.ipv4.ip_forward = 0\nsysctl: permission denied on key 'x'\n" +
		"net.ipv4.conf.all.rp_filter = 1\nnet.ipv4.conf.genev/1.rp_filter = 2\n",
	ListenersFile: `Netid State  Recv-Q Send-Q Local Address:Port Peer Address:PortProcess
udp   UNCONN 0      0      127.0.0.53%lo:53        0.0.0.0:*
udp   UNCONN 0      0      [fe80::1]%eth0:546      [::]:*
tcp   LISTEN 6      5            *:80              *:*    users:(("nginx",pid=7,fd=6))
tcp   LISTEN 0      128       [::]:81           [::]:*
tcp   ESTAB  0      0     10.0.0.1:82       10.0.0.2:5000
`,
	ConntrackFile: `tcp      6 118 SYN_SENT src=10.0.0.1 dst=10.96.0.1 sport=4000 dport=443 packets=1 bytes=60 ` +
		`[UNREPLIED] src=10.0.0.5 dst=10.0.0.1 sport=6443 dport=9 mark=16384 zone=3 use=1 id=77
ipv6     10 icmpv6   58 29 src=fd00:0000:0000:0000:0000:0000:0000:0001 dst=fd00::2 type=128 code=0 id=5 ` +
		`src=fd00::2 dst=fd00::1 type=129 code=0 id=6 mark=0 id=4000000000
[1798845186.1]	[DESTROY] unknown  47 src=10.0.0.1 dst=10.0.0.2 src=10.0.0.2 dst=10.0.0.1
conntrack v1.4.7 (conntrack-tools): 3 flow entries have been shown.
`,
	IPVSFile: `IP Virtual Server version 1.2.1 (size=4096)
Prot LocalAddress:Port Scheduler Flags
  -> RemoteAddress:Port           Forward Weight ActiveConn InActConn
TCP  10.96.0.1:443 rr persistent 10800
  -> 10.0.0.5:6443                Masq    1      0          0
UDP  0A60000A:0035 rr
  -> 0AF40003:0035      Masq    0      0          0
TCP  [fd00:0000:0000:0000:0000:0000:0000:000a]:0050 wlc
TCP  [fd00::b]:80 wlc
FWM  00000010 rr
`,
	IPVSConnsFile: `IPVS connection entries
pro expire state       source             virtual            destination
TCP 00:58  SYN_RECV    10.0.0.1:4000      10.96.0.1:443      10.0.0.5:6443
Pro FromIP   FPrt ToIP     TPrt DestIP   DPrt State       Expires PEName PEData
UDP 0A000001 0FA0 0A60000A 0035 0AF40003 0035 UDP             299
`,
	DropsFile: `{"reason":"IP_RPFILTER","in":"virbr0","proto":6,` +
		`"src":"10.244.2.2:80","dst":"10.0.0.1:4000","count":3}` +
		"\n",
	BeforeFile(CountersFile): counters(2, "00000009"),
	CountersFile:             counters(7, "0000000a"),
	IPTablesFile:             "*filter\nCOMMIT\n",
}

func counters(filtered int, failed string) string {
	return fmt.Sprintf(`Tcp: MaxConn InCsumErrors
Tcp: -1 4
TcpExt: ListenOverflows IPReversePathFilter
TcpExt: 0 %d
Udp6InCsumErrors                	3
entries  clashres insert_failed drop
00000005  00000000 %[2]s 00000000
00000005  00000000 %[2]s 00000000
`, filtered, failed)
}

func folder(files map[string]string, change func(string) string) fstest.MapFS {
	dir := fstest.MapFS{}
	for name, content := range files {
		dir[name] = &fstest.MapFile{Data: []byte(change(content))}
	}
	return dir
}

func mustRead(t *testing.T, files map[string]string) *State {
	t.Helper()
	state, notices := Read(folder(files, strings.Clone))
	if notices != nil {
		t.Fatal(notices)
	}
	return state
}

func TestRead(t *testing.T) {
	s := mustRead(t, samples)
	port, at := s.Link("veth1"), netip.MustParseAddrPort
	listens := func(proto uint8, dst string) bool {
		listener, known := s.Listening(proto, at(dst))
		return listener != nil && known
	}
	for i, check := range [][2]string{
		{fmt.Sprint(s.Holder(netip.MustParseAddr("10.244.1.1")).Name, s.LinkByIndex(3).NoCarrier, s.Links[0].MAC),
			"cni0true 02:00:00:00:00:01"},
		{fmt.Sprint(port.Down, port.Hairpin, port.PeerElsewhere, port.PeerIndex, s.Bridge("veth1").CallsIPTables),
			"true true true 2 true"},
		{fmt.Sprint(*s.Link("tunl0").Tunnel), "{ipip 0 0 10.0.0.1 invalid IP  false}"},
		{fmt.Sprint(*s.Link("genev.1").Tunnel), "{geneve 0 6081 invalid IP invalid IP  true}"},
		{fmt.Sprint(s.Routes[0].Dst, s.Routes[1].Dst, &s.Routes[1], &s.Routes[2]),
			"::/0 0.0.0.0/0 default via fe80::1 dev e0 10.1.0.0/16 dev vx table 200"},
		{s.Rules[0].String(),
			"5: not from 10.0.0.0/8 fwmark 0xca6c ipproto 17 dport 53 uid_start 0 lookup main suppress_prefixlength 0"},
		{fmt.Sprint(s.Neighbour(netip.MustParseAddr("10.0.0.9"), "eth0").Unanswered()), "true"},
		{fmt.Sprint(s.IPv4Conf("genev.1", "rp_filter")), "2 true"},
		{fmt.Sprint(s.IPv4Conf("cni0", "rp_filter")), "1 false"},
		{fmt.Sprintln(s.Forwards("cni0", false)), "false net.ipv4.ip_forward true\n"},
		{fmt.Sprint(s.BridgeFilters("cni0", false)), "false true"}, // br_netfilter is not loaded
		{fmt.Sprint(s.Listeners[:3]), "[{17 127.0.0.53 53 lo  0 0} {17 fe80::1 546 eth0  0 0} {6 invalid IP 80  nginx 6 5}]"},
		{fmt.Sprint(listens(6, "10.0.0.1:80"), listens(6, "[::1]:81"), listens(6, "10.0.0.1:81"),
			listens(6, "10.0.0.1:82"), listens(17, "10.0.0.1:53")),
			"true true false false false"},
		{fmt.Sprint(s.Conntrack[0]), "{6 true 3 16384 {10.0.0.1:4000 10.96.0.1:443} {10.0.0.5:6443 10.0.0.1:9} SYN_SENT}"},
		{fmt.Sprint(s.Conntrack[1]), "{58 false 0 0 {[fd00::1]:5 [fd00::2]:0} {[fd00::2]:0 [fd00::1]:6} }"},
		{fmt.Sprint(s.Conntrack[2:]), "[{47 false 0 0 {10.0.0.1:0 10.0.0.2:0} {10.0.0.2:0 10.0.0.1:0} }]"},
		{fmt.Sprint(s.VirtualService(6, at("10.96.0.1:443")).Backends, s.VirtualService(17, at("10.96.0.10:53")).Backends),
			"[{10.0.0.5:6443 Masq 1}] [{10.244.0.3:53 Masq 0}]"},
		{fmt.Sprint(s.IPVS[2].Addr, s.IPVS[3].Addr, s.IPVS[4].Mark), "[fd00::a]:80 [fd00::b]:80 16"},
		{fmt.Sprint(s.IPVSConns),
			"[{6 10.0.0.1:4000 10.96.0.1:443 10.0.0.5:6443 SYN_RECV} {17 10.0.0.1:4000 10.96.0.10:53 10.244.0.3:53 UDP}]"},
		{fmt.Sprint(s.Drops[0].Reason, s.Drops[0].Count), "IP_RPFILTER3"},
		{fmt.Sprint(s.Growth(ReversePathFilter)), "5 true"},
		{fmt.Sprint(s.Growth(ConntrackInsertFailed)), "2 true"},
		{fmt.Sprint(s.Growth(ConntrackEarlyDrop)), "0 false"},
		{fmt.Sprint(s.Counters[UDP6ChecksumErrors], s.Counters[TCPChecksumErrors]), "3 4"},
	} {
		if check[0] != check[1] {
			t.Errorf("check %d:\ngot  %s\nwant %s", i, check[0], check[1])
		}
	}
}

func TestOtherSystemsText(t *testing.T) {
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	for name, change := range map[string]func(string) string{
		"CR alone":     strings.NewReplacer("\n", "\r").Replace,
		"BOM and CRLF": func(text string) string { return "\ufeff" + crlf(text) },
		"UTF-16": func(text string) string {
			encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf(text))
			return encoded
		},
	} {
		got, notices := Read(folder(samples, change))
		diff := cmp.Diff(
			mustRead(t, samples),
			got,
			cmpopts.IgnoreUnexported(State{}),
			cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{}),
		)
		if diff != "" || notices != nil {
			t.Errorf("%s: %v\n%s", name, notices, diff)
		}
	}
}

func TestMissingIsNotEmpty(t *testing.T) {
	if state, notices := Read(folder(map[string]string{"any.pcap": ""}, strings.Clone)); state != nil || notices != nil {
		t.Errorf("a folder without state gave %v, %v", state, notices)
	}
	s := mustRead(t, map[string]string{ConntrackFile: "", IPTablesFile: "", DropsFile: "", NeighboursFile: "[]"})
	if s.Conntrack == nil || s.Firewall.IPTables == nil || s.Drops == nil || s.Neighbours == nil {
		t.Errorf("an empty file reads as missing: %+v", s)
	}
	if _, known := s.Listening(6, netip.AddrPort{}); known || s.Routes != nil || s.Firewall.NFT != nil {
		t.Errorf("a missing file reads as empty: %+v", s)
	}
}

func TestOnlyTCPSocketsOfAnOldSS(t *testing.T) {
	s := mustRead(t, map[string]string{ListenersFile: "State Recv-Q Send-Q Local Address:Port Peer Address:Port\n" +
		"LISTEN 0 128 [::]:80 [::]:*\nLISTEN 0 128 :::81 :::*\n"})
	for _, dst := range []string{"10.0.0.1:80", "10.0.0.1:81"} {
		if listener, _ := s.Listening(6, netip.MustParseAddrPort(dst)); listener == nil {
			t.Errorf("%s may well be listened on", dst)
		}
	}
	if _, known := s.Listening(17, netip.MustParseAddrPort("10.0.0.1:53")); known {
		t.Error("UDP sockets were not saved")
	}
}

func TestBrokenFilesAreNamed(t *testing.T) {
	for _, file := range new(State).files() {
		if !IsStateFile(file.name) {
			t.Errorf("%s is no state file", file.name)
		}
		if strings.Contains(file.command, "save") || strings.HasPrefix(file.command, "nft") { // judged by the firewall walk
			continue
		}
		for _, content := range []string{"bash: the tool: command not found\n",
			`[{"ifname":"eth0","dst":`, `[{"mtu":"x","dev":7}]`, "\x00\xff\x01"} {
			_, notices := Read(folder(map[string]string{file.name: content}, strings.Clone))
			if len(notices) != 1 || !strings.HasPrefix(notices[0], file.name) {
				t.Errorf("%s holding %q gave %q", file.name, content, notices)
			}
		}
	}
	for _, dir := range []fstest.MapFS{{ListenersFile: {}}, {ListenersFile + "/a": {}},
		{ListenersFile: {Data: []byte("tcp LISTEN 0 5 *:ssh *:*")}}} {
		if s, notices := Read(dir); s.Listeners != nil || len(notices) != 1 {
			t.Errorf("got %v and %q", s.Listeners, notices)
		}
	}
}

func conntrackTable(entries int) string {
	var table strings.Builder
	for i := range entries {
		fmt.Fprintf(&table, "ipv4     2 tcp      6 118 TIME_WAIT src=10.244.%d.%d dst=10.101.222.70 sport=%d dport=80 "+
			"src=10.244.2.7 dst=10.244.%[1]d.%[2]d sport=8080 dport=%[3]d [ASSURED] mark=%[4]d use=1\n",
			i>>8&255, i&255, i%60000, i)
	}
	return table.String()
}

func TestLargeConntrackTableKeepsItsOrder(t *testing.T) {
	const entries = 20_000
	s, notices := Read(
		folder(map[string]string{ConntrackFile: "\ntcp 6 src=10.0.0.1 ds\n" + conntrackTable(entries)}, strings.Clone),
	)
	if len(s.Conntrack) != entries || len(notices) != 1 || !strings.Contains(notices[0], "1 of its 20001 lines") {
		t.Fatalf("got %d entries and %q", len(s.Conntrack), notices)
	}
	for i := range s.Conntrack {
		if s.Conntrack[i].Mark != uint32(i) {
			t.Fatalf("entry %d is %v", i, s.Conntrack[i])
		}
	}
}

func BenchmarkMillionConnections(b *testing.B) {
	dir := b.TempDir()
	if err := os.WriteFile(filepath.Join(dir, ConntrackFile), []byte(conntrackTable(1_000_000)), 0o600); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if s, notices := Read(os.DirFS(dir)); len(s.Conntrack) != 1_000_000 {
			b.Fatal(notices)
		}
	}
}

func FuzzRead(f *testing.F) {
	for name, content := range samples {
		f.Add(name, content)
	}
	f.Fuzz(func(t *testing.T, name, content string) {
		if !IsStateFile(name) {
			return
		}
		s, notices := Read(folder(map[string]string{name: content}, strings.Clone))
		if s == nil || len(notices) > 1 {
			t.Fatalf("got %v and %q", s, notices)
		}
		for i := range s.Routes {
			if route := &s.Routes[i]; !route.Dst.IsValid() || route.String() == "" {
				t.Errorf("a route has no destination: %+v", route)
			}
		}
	})
}
