package snapshot

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	bpflink "github.com/cilium/ebpf/link"
	"github.com/google/go-cmp/cmp"

	"synpath/capture/host"
	"synpath/capture/internal/hosttest"
)

func TestIPsecAndFDBAgreeWithTheTools(t *testing.T) {
	if !hosttest.Inside(t, "ip", "bridge") {
		return
	}
	hosttest.Sh(t, `ip link add br0 up type bridge; ip link add vx up master br0 type vxlan id 1 dstport 8472
		bridge fdb add 02:00:00:00:00:02 dev vx dst 10.0.0.2; bridge fdb add 00:00:00:00:00:00 dev vx dst 10.0.0.9
		bridge fdb add 02:00:00:00:00:03 dev vx master static
		ip xfrm policy add src 10.1.0.0/24 dst 10.2.0.0/24 dir out priority 7 tmpl src 10.0.0.1 dst 10.0.0.2 proto esp mode tunnel
		ip xfrm policy add src 0.0.0.0/0 dst 10.3.0.1/32 proto tcp dport 80 dev br0 dir fwd action block mark 1 mask 0xf
		ip xfrm policy add src ::/0 dst fd00::/64 dir in if_id 3 tmpl proto esp mode transport level use`)
	read := hosttest.Reader(t)
	got := read(After(t.Context(), nil))
	want := read(map[string][]byte{
		host.IPsecFile: hosttest.Sh(t, "ip xfrm policy"), host.FDBFile: hosttest.Sh(t, "bridge -j fdb"),
	}, nil)
	want.FDB = slices.DeleteFunc(want.FDB, func(e host.FDBEntry) bool { return e.MAC[0]&1 != 0 })
	diff := cmp.Diff(want.IPsec, got.IPsec, byValue) + cmp.Diff(want.FDB, got.FDB, byValue)
	if diff != "" || len(got.IPsec) != 3 {
		t.Errorf("-tools +snapshot:\n%s", diff)
	}
	known, unknown := got.TunnelEnds("vx", [6]byte{2, 5: 2}), got.TunnelEnds("vx", [6]byte{2, 5: 7})
	if ends := fmt.Sprint(known, unknown); ends != "[10.0.0.2] [10.0.0.9]" {
		t.Errorf("the tunnel's ends are %s", ends)
	}
}

func TestAttachments(t *testing.T) {
	if !hosttest.Inside(t, "ip", "tc") {
		return
	}
	hosttest.Sh(t, `ip link add e0 up type veth peer name e1; tc qdisc add dev e0 clsact; tc qdisc add dev e1 ingress
		tc filter add dev e0 egress pref 5 bpf da bytecode '1,6 0 0 2'
		tc filter add dev e0 ingress pref 6 u32 match u32 0 0 action mirred egress mirror dev e1
		tc filter add dev e1 ingress pref 7 u32 match u32 0 0 action mirred egress redirect dev e0`)
	e0, err := net.InterfaceByName("e0")
	if err != nil {
		t.Fatal(err)
	}
	guard, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "guard", Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 1), asm.Return()},
	})
	if err != nil {
		t.Skip(err)
	}
	attached, err := bpflink.AttachXDP(bpflink.XDPOptions{Program: guard, Interface: e0.Index, Flags: bpflink.XDPGenericMode})
	if err != nil {
		t.Skip(err)
	}
	defer attached.Close()
	var got []string
	for _, a := range hosttest.Reader(t)(After(t.Context(), nil)).Attachments {
		if a.Iface != "" {
			got = append(got, fmt.Sprintf("%s %s %d %s %s%v %t", a.Iface, a.Hook, a.Priority, a.Kind, a.Program, a.Actions,
				a.MayDrop()))
		}
	}
	slices.Sort(got)
	want := []string{
		"e0 egress 5 bpf [] true", "e0 ingress 6 u32 [mirror dev e1] false", "e0 xdp 0 xdpgeneric guard[] true",
		"e1 ingress 7 u32 [redirect dev e0] true",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWireGuardKeysStayOnTheHost(t *testing.T) {
	if !hosttest.Inside(t, "ip", "wg", "wireguard-go") {
		return
	}
	daemon := exec.Command("wireguard-go", "-f", "wg0")
	if err := daemon.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = daemon.Process.Kill() }()
	secrets := hosttest.Sh(t, `cd /run; umask 077; until [ -S wireguard/wg0.sock ]; do sleep 0.05; done
		wg genkey | tee private; wg genpsk | tee shared
		wg set wg0 private-key private listen-port 51820 fwmark 7 peer $(wg genkey | wg pubkey) preshared-key shared \
			endpoint 10.0.0.2:51821 allowed-ips 10.8.0.0/24,fd08::/64
		wg set wg0 peer $(wg genkey | wg pubkey) allowed-ips 10.8.0.7/32`)
	read := hosttest.Reader(t)
	files, notices := After(t.Context(), nil)
	fromTool := withoutSecretKeys(hosttest.Sh(t, "WG_HIDE_KEYS=never wg show"))
	for secret := range bytes.FieldsSeq(secrets) {
		if bytes.Contains(files[host.WireGuardFile], secret) || bytes.Contains(fromTool, secret) {
			t.Errorf("a secret key is in\n%s\n%s", files[host.WireGuardFile], fromTool)
		}
	}
	got := read(files, notices).WireGuardOn("wg0")
	want := read(map[string][]byte{host.WireGuardFile: fromTool}, nil).WireGuardOn("wg0")
	for _, address := range []string{"10.8.0.1", "10.8.0.7", "fd08::1"} {
		addr := netip.MustParseAddr(address)
		if diff := cmp.Diff(want.PeerFor(addr), got.PeerFor(addr), byValue); diff != "" || got.PeerFor(addr) == nil {
			t.Errorf("the peer for %s, -tool +snapshot:\n%s", addr, diff)
		}
	}
	if got.PublicKey != want.PublicKey || got.Port != 51820 || got.Mark != 7 {
		t.Errorf("got %+v, want %+v", got, want)
	}

	if err := daemon.Process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	hosttest.Sh(t, fmt.Sprintf("while grep -q '^State:.[^T]' /proc/%d/task/*/status; do sleep 0.01; done", daemon.Process.Pid))
	if _, notices := After(t.Context(), nil); len(notices) != 1 || !strings.Contains(notices[0], "wg0") {
		t.Errorf("with the program frozen, the notices are %q", notices)
	}
}
