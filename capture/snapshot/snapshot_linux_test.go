package snapshot

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"synpath/capture/host"
	"synpath/capture/internal/hosttest"
	"synpath/capture/stream"
)

var byValue = cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{})

const variedNetwork = `
sysctl -qw net.ipv6.conf.default.addr_gen_mode=1 net.ipv6.conf.default.accept_dad=0
ip netns add pod
ip link add br0 up mtu 1400 type bridge nf_call_iptables 1
ip link add e0 up group 7 type veth peer name e1; ip link set e1 up promisc on
ip link add port up master br0 type veth peer name eth0 netns pod; bridge link set dev port hairpin on isolated on
ip link add vx.1 up type vxlan id 1 local 10.0.0.1 remote 10.0.0.2 dev e0 dstport 8472
ip link add vx6 type vxlan id 2 local fd00::1 group ff05::2 dev e0 dstport 4790
ip link add vxe type vxlan external dstport 4789
ip addr add 10.0.0.1/24 dev e0; ip addr add 10.0.0.5/24 dev e0; ip addr add 10.1.0.1 peer 10.1.0.2 dev e1 scope link
ip addr add 10.2.0.1/24 dev br0; ip addr add fd00::1/64 dev e0 nodad; ip addr add fd01::1/64 dev e1 nodad preferred_lft 0
ip route add default via 10.0.0.2 proto dhcp metric 100 src 10.0.0.5
ip route add 10.5.0.0/16 table 1000 nexthop via 10.0.0.2 weight 2 nexthop via 10.0.0.3
ip route add 10.6.0.0/16 via 10.9.9.9 dev vx.1 onlink mtu lock 1200 proto bird
ip route add 10.7.0.0/16 via inet6 fd00::2 dev e0
ip route add 10.8.0.0/16 encap ip id 5 dst 10.0.0.2 dev e0
ip route add 10.9.0.0/16 tos 0x04 dev e0
ip route add blackhole 10.10.0.0/26; ip route add throw 10.11.0.1 table 7
(cd /proc/sys/net; n=0; for s in accept_local arp_announce arp_ignore proxy_arp route_localnet rp_filter src_valid_mark; do
	ip link add d$((++n)) type veth; echo 1 >ipv4/conf/d$n/$s; done
	echo 1 >ipv6/conf/d1/disable_ipv6; echo 2 >ipv6/conf/d2/use_tempaddr; echo 1 >ipv6/conf/d3/force_forwarding || true)
ip nexthop add id 4 via 10.0.0.3 dev e0; ip route add 10.12.0.0/16 nhid 4
ip -6 route add default via fd00::2 pref high; ip -6 route add unreachable default table 7
ip -6 route add fd05::/32 nexthop via fd00::2 nexthop via fd00::3
ip rule add pref 1 not from 10.0.0.0/8 to 10.3.0.1 fwmark 0x10/0xf0 lookup 1000 suppress_prefixlength 0
ip rule add pref 2 iif e0 oif gone ipproto tcp sport 1-9 dport 80 goto 5
ip rule add pref 3 fwmark 0/1 prohibit; ip rule add pref 4 fwmark 9 nop
ip rule add pref 5 uidrange 7-9 lookup main suppress_ifgroup 7; ip -6 rule add pref 6 from fd00::/64 ipproto udp lookup 7
ip neigh add 10.0.0.2 lladdr 02:00:00:00:00:02 dev e0; ip neigh add fd00::2 lladdr 02:00:00:00:00:02 dev e0 nud stale
ip neigh add 10.0.0.9 dev e0 nud failed
until ip link show e0 | grep -q 'state UP' && ip link show br0 | grep -q 'state DOWN'; do sleep 0.05; done
`

func TestAgreesWithTheTools(t *testing.T) {
	if !hosttest.Inside(t, "ip", "bridge", "ss", "sysctl") {
		return
	}
	hosttest.Sh(t, variedNetwork)
	for _, socket := range [][2]string{{"tcp", ":80"}, {"tcp4", "10.0.0.1:81"}, {"tcp6", "[fd00::1]:82"}, {"tcp6", ":83"}} {
		listener, err := net.Listen(socket[0], socket[1])
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
	}
	read, byHand := hosttest.Reader(t), map[string][]byte{}
	hosttest.Sh(t, "ss -lntu") // This loads the modules of sock_diag.
	got := read(After(t.Context(), nil))
	for name, command := range map[string]string{
		host.LinksFile: "ip -d -j addr", host.RoutesFile: "ip -j route show table all", host.RulesFile: "ip -j rule",
		host.Rules6File: "ip -6 -j rule", host.NeighboursFile: "ip -j neigh",
		host.ListenersFile: "ss -lntup", host.SysctlFile: "sysctl -a -r ^net",
	} {
		byHand[name] = hosttest.Sh(t, command)
	}
	want := read(byHand, nil)
	diff := cmp.Diff(want, got, byValue, cmpopts.IgnoreUnexported(host.State{}),
		cmpopts.IgnoreFields(host.State{}, "Sysctls", "Counters", "Firewall", "IPVS", "FDB", "IPsec", "Attachments"),
		cmpopts.SortSlices(func(a, b host.Listener) bool { return a.Port < b.Port }))
	if diff != "" || len(got.Routes) < 20 || len(got.Listeners) < 3 {
		t.Errorf("-tools +snapshot:\n%s", diff)
	}
	for name, value := range got.Sysctls {
		if want.Sysctls[name] != value && !strings.HasSuffix(name, "_count") {
			t.Errorf("%s is %q, not %q", name, want.Sysctls[name], value)
		}
	}
	if _, known := got.IPv4Conf("vx.1", "rp_filter"); !known {
		t.Error("a link with a dot in its name has no settings")
	}
}

func dial(network, address string) (local netip.AddrPort) {
	port := 20000 + uint16(time.Now().UnixNano()%10000)
	remote := netip.MustParseAddrPort(address)
	local = netip.AddrPortFrom(remote.Addr(), port)
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(local), Timeout: 100 * time.Millisecond}
	if conn, err := dialer.Dial(network, address); err == nil {
		_ = conn.Close()
	}
	return local
}

func TestLookingChangesNothing(t *testing.T) {
	if !hosttest.Inside(t, "nft", "sysctl") {
		return
	}
	const look = "cat /proc/net/ip*_tables_names || true; nft list ruleset; sysctl -a -r '^net' | grep -v _count"
	before, read := hosttest.Sh(t, look), hosttest.Reader(t)
	connections := WatchConnections(nil, func(*host.Connection) bool { return true }, stream.EarlySender{})
	state := read(After(t.Context(), nil))
	read(connections.Stop(t.Context()))
	if diff := cmp.Diff(string(before), string(hosttest.Sh(t, look))); diff != "" {
		t.Error(diff)
	}
	if rules := state.Firewall; rules.IPTables == nil || len(rules.IPTables) > 0 || rules.NFT == nil {
		t.Errorf("a host without rules gave %q", rules)
	}
}

func TestFirewallBeforeAndAfter(t *testing.T) {
	if !hosttest.Inside(t, "nft", "iptables-nft", "iptables-legacy", "ipset") {
		return
	}
	hosttest.Sh(t, `ipset create banned hash:ip; ipset add banned 127.0.0.9; nft add table inet native
		iptables-nft -A INPUT -p tcp --dport 7 -j REJECT; iptables-legacy -A INPUT -m set --match-set banned src -j DROP`)
	t.Setenv("PATH", "") // as bare as sudo may leave it
	read := hosttest.Reader(t)
	before := read(Before(t.Context(), nil))
	dial("tcp", "127.0.0.1:7")
	after := read(After(t.Context(), nil))
	after.CountersBefore = before.CountersBefore
	for want, dump := range map[string][]byte{
		"[0:0] -A INPUT -p tcp": before.FirewallBefore.IPTables, "[1:60] -A INPUT -p tcp": after.Firewall.IPTables,
		"--match-set banned": after.Firewall.IPTables, `"native"`: after.Firewall.NFT,
		"add banned 127.0.0.9": after.Firewall.IPSet,
	} {
		if !bytes.Contains(dump, []byte(want)) {
			t.Errorf("no %s in:\n%s", want, dump)
		}
	}
	if rise, _ := after.Growth("TcpActiveOpens"); rise != 1 {
		t.Errorf("%d connections were counted", rise)
	}
	for _, counter := range []string{
		host.ConntrackInsertFailed, host.ConntrackDrop, host.ConntrackEarlyDrop, host.ConntrackInvalid,
		host.ReversePathFilter, host.ListenDrops,
		host.ListenOverflows, host.IPChecksumErrors, host.TCPChecksumErrors, host.UDPChecksumErrors, host.UDP6ChecksumErrors,
	} {
		if _, known := after.Growth(counter); !known {
			t.Errorf("the kernel has no counter %s", counter)
		}
	}
}

func TestFailingToolIsANoticeWhereItMatters(t *testing.T) {
	if !hosttest.Inside(t, "nft", "iptables-nft") {
		return
	}
	bin := t.TempDir()
	fake := func(script string) {
		if err := os.WriteFile(bin+"/nft", []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	nft := findTool("nft")
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	fake("echo '{\"nft'; echo 'no JSON support' >&2; exit 1")
	hosttest.Sh(t, "iptables-nft -A INPUT -j ACCEPT")
	if state := hosttest.Reader(t)(After(t.Context(), nil)); state.Firewall.NFT != nil {
		t.Errorf("kept %s", state.Firewall.NFT)
	}
	hosttest.Sh(t, nft+" add table inet native")
	if _, notices := After(t.Context(), nil); len(notices) != 1 || !strings.Contains(notices[0], "no JSON support") {
		t.Errorf("got %q", notices)
	}
	fake("exec sleep 600")
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	if _, notices := Before(ctx, nil); !slices.Contains(notices, "nft.json was not saved: nft did not finish in time") {
		t.Errorf("got %q", notices)
	}
}

func TestConnections(t *testing.T) {
	if !hosttest.Inside(t, "nft", "conntrack", "ping") {
		return
	}
	hosttest.Sh(t, `nft 'add table inet t; add chain inet t out { type nat hook output priority -100; }
		add chain inet t in { type filter hook input priority 0; }
		add rule inet t out tcp dport 7 redirect to 8; add rule inet t out tcp dport 9 ct mark set 5 redirect to 10
		add rule inet t in tcp dport 10 drop'`)
	watch := WatchConnections(
		nil,
		func(c *host.Connection) bool { return c.Original.Dst.Addr() != netip.MustParseAddr("127.0.0.2") },
		stream.EarlySender{},
	)
	var asked []host.Tuple
	for _, address := range []string{"127.0.0.1:7", "[::1]:7", "127.0.0.1:9", "[::1]:9"} { // refused, then unanswered
		asked = append(asked, host.Tuple{Src: dial("tcp", address), Dst: netip.MustParseAddrPort(address)})
	}
	dial("tcp", "127.0.0.2:7")
	hosttest.Sh(t, "ping -c1 127.0.0.1; ping -c1 ::1; echo > /dev/udp/127.0.0.1/53")
	read := hosttest.Reader(t)
	saved := read(watch.Stop(t.Context())).Conntrack
	live := read(
		map[string][]byte{host.ConntrackFile: hosttest.Sh(t, "conntrack -L -f ipv4; conntrack -L -f ipv6 -o extended")},
		nil,
	).Conntrack
	if len(live) != 5 || len(saved) != len(live)+2 {
		t.Errorf("only the two refused connections should be gone:\nlive  %v\nsaved %v", live, saved)
	}
	for _, tuple := range asked {
		if !slices.ContainsFunc(
			saved,
			func(c host.Connection) bool { return c.Original == tuple && c.Reply.Src.Port() == tuple.Dst.Port()+1 },
		) {
			t.Errorf("the rewrite of %v is not among %v", tuple, saved)
		}
	}
	for _, entry := range live {
		if !slices.Contains(saved, entry) {
			t.Errorf("%v is not among %v", entry, saved)
		}
	}
	if _, err := os.Stat("/proc/net/nf_conntrack"); err == nil {
		var listed []host.Connection
		err := byProcFile.each(t.Context(), func(c *host.Connection) { listed = append(listed, *c) })
		order := cmpopts.SortSlices(func(a, b host.Connection) bool { return fmt.Sprint(a) < fmt.Sprint(b) })
		if diff := cmp.Diff(live, listed, byValue, order); err != nil || diff != "" {
			t.Error(err, diff)
		}
	}
}
