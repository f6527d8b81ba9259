package drops

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf/btf"

	"synpath/capture/host"
	"synpath/capture/internal/hosttest"
	"synpath/capture/packet"
	"synpath/capture/stream"
)

// The host is 10.0.0.1 and fd00::1 on e0, and 10.9.0.1 in a VXLAN tunnel. Its peer has number 2 in each.
const twoNamespaces = `
ip netns add peer; ip link add e0 up type veth peer name e0 netns peer
setup() {
	$2 ip link set lo up; $2 ip link set e0 up; $2 ip addr add 10.0.0.$1/24 dev e0; $2 ip addr add fd00::$1/64 dev e0 nodad
	$2 ip link add vx up type vxlan id 1 remote 10.0.0.$((3 - $1)) dstport 9999; $2 ip addr add 10.9.0.$1/24 dev vx
}
setup 1; setup 2 'ip netns exec peer'
ip -n peer addr add 172.16.0.2/32 dev e0
sysctl -qw net.ipv4.conf.e0.rp_filter=1
nft 'add table inet t; add chain inet t in { type filter hook input priority 0; }
	add chain inet t out { type filter hook output priority 0; }
	add rule inet t in tcp dport 7 drop; add rule inet t out udp dport 8 drop'
ping -c1 10.9.0.2; ping -c1 fd00::2
`

func TestRecordsThisNamespaceOnly(t *testing.T) {
	if !hosttest.Inside(t, "ip", "nft", "curl", "ping") {
		return
	}
	hosttest.Sh(t, twoNamespaces)
	began := time.Now().UnixNano()
	recorder, err := Start(func(d *host.Drop) bool { return d.Dst.Port() != 99 }, stream.EarlySender{}, []uint16{9999})
	if err != nil {
		t.Skip(err)
	}
	hosttest.Sh(t, `try() { ip netns exec peer curl -sm 0.1 "$@" || true; }
		ping -c1 10.0.0.2; ping -c1 fd00::2; curl -s 10.0.0.2:5 || true  # no loss here
		try 10.0.0.1:99
		try --local-port 4001 10.0.0.1:7; try --local-port 4002 [fd00::1]:7; try --local-port 4003 10.0.0.1:6
		try --local-port 4004 --interface 172.16.0.2 10.0.0.1:6
		exec 3>/dev/udp/10.0.0.2/8; echo secret >&3 || true; echo secret >&3 || true
		nft add rule inet t in udp dport 9999 drop; try --local-port 4005 10.9.0.1:6`)
	var got []string
	for _, d := range hosttest.Reader(t)(recorder.Stop()).Drops {
		oddTCP := d.Proto == packet.ProtoTCP && (d.Seq == 0 || d.Flags != packet.SYN)
		if d.Time < began || d.Time > time.Now().UnixNano() || oddTCP {
			t.Errorf("odd record: %+v", d)
		}
		if d.Reason == "NO_SOCKET" && d.Function != "tcp_v4_rcv" {
			t.Errorf("a closed port is blamed on the function %q", d.Function)
		}
		src := d.Src.String()
		if d.Proto == packet.ProtoUDP {
			src = fmt.Sprint(d.Src.Addr(), " x", d.Count)
		}
		line := fmt.Sprintf("%s %s>%s %s %s", d.Reason, d.In, d.Iface, src, d.Dst)
		if d.Outer.Kind != "" {
			line += fmt.Sprint(" in ", d.Outer.Kind, " to ", d.Outer.Dst)
		}
		// Some kernels have let go of the link by then.
		got = append(got, strings.Replace(line, "NO_SOCKET e0>e0", "NO_SOCKET e0>", 1))
	}
	want := []string{
		"NETFILTER_DROP e0>e0 10.0.0.2:4001 10.0.0.1:7",
		"NETFILTER_DROP e0>e0 [fd00::2]:4002 [fd00::1]:7",
		"NO_SOCKET e0> 10.0.0.2:4003 10.0.0.1:6",
		"IP_RPFILTER e0>e0 172.16.0.2:4004 10.0.0.1:6",
		"NETFILTER_DROP >e0 10.0.0.1 x2 10.0.0.2:8",
		"NETFILTER_DROP e0>e0 10.9.0.2:4005 10.9.0.1:6 in vxlan to 10.0.0.1:9999",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestKernelWithoutReasons(t *testing.T) {
	builder, err := btf.NewBuilder([]btf.Type{&btf.Struct{Name: "sk_buff"}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	types, err := builder.Spec()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := readLayout(types); err == nil || !strings.Contains(err.Error(), "5.17") {
		t.Errorf("got %v", err)
	}
}
