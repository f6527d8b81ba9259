package correlate

import (
	"fmt"
	"net/netip"
	"testing"

	"synpath/capture/packet"
)

func TestTunnelRewrites(t *testing.T) {
	wrapped := func(src, dst string, innerTTL uint8) packet.Packet {
		p := syn("10.1.0.5:4000", "10.1.1.7:80", innerTTL, 1)
		p.Tunnel = packet.Tunnel{Kind: packet.VXLAN, Src: netip.MustParseAddr(src), Dst: netip.MustParseAddr(dst), DstPort: 4789}
		return p
	}
	flooded := newRecording().at("a e out", 0, wrapped("10.0.0.9", "10.0.0.2", 63)).
		at("a e out", 0.01, wrapped("10.0.0.9", "10.0.0.3", 63)).
		at("b e in", 0, wrapped("10.0.0.9", "10.0.0.2", 63))
	if got := flooded.result().Paths[0].TunnelRewrites(); got != nil {
		t.Errorf("copies for two peers give %v", got)
	}
	for name, test := range map[string]struct {
		arrives packet.Packet
		want    string
	}{
		"untouched":     {wrapped("10.0.0.9", "10.0.0.2", 63), ""},
		"masqueraded":   {wrapped("10.0.0.1", "10.0.0.2", 63), "src 10.0.0.9 10.0.0.1 a>b"},
		"forwarded":     {wrapped("10.0.0.9", "10.0.1.2", 63), "dst 10.0.0.2 10.0.1.2 a>b"},
		"relayed":       {wrapped("10.0.0.2", "10.0.0.3", 63), ""},
		"wrapped again": {wrapped("10.0.0.1", "10.0.0.2", 62), ""},
	} {
		f, got := newRecording().at("a e out", 0, wrapped("10.0.0.9", "10.0.0.2", 63)).at("b e in", 0, test.arrives).result().
			Paths[0], ""
		for _, r := range f.TunnelRewrites() {
			got += fmt.Sprint(r.Field, " ", r.From, " ", r.To, " ", r.After.Name, ">", r.Before.Name)
		}
		if got != test.want || len(f.Rewrites) > 0 {
			t.Errorf("%s: got %q and %d inner rewrites, want %q", name, got, len(f.Rewrites), test.want)
		}
	}
}

func TestAReplyThatIsNeverUnwrappedIsLost(t *testing.T) {
	ping, answer := echo(packet.EchoRequest, "10.1.0.5", "10.1.1.7", 64, 1), echo(packet.EchoReply, "10.1.1.7", "10.1.0.5", 63, 2)
	wrap := func(p packet.Packet, src, dst string) packet.Packet {
		p.Tunnel = packet.Tunnel{Kind: packet.VXLAN, Src: netip.MustParseAddr(src), Dst: netip.MustParseAddr(dst), DstPort: 4789}
		return p
	}
	outside := func(r *recording) *recording {
		return r.at("a eth0 out", 0.1, wrap(ping, "10.0.0.1", "10.0.0.2")).
			at("a eth0 in", 1, wrap(answer, "10.0.0.2", "10.0.0.1")).
			at("a eth0 in", 2000, packet.Packet{})
	}
	outside(newRecording()).expect(t, "ok [a] []")
	outside(newRecording().at("a vx out", 0, ping)).expect(t, "reply_lost [a] []")
	outside(newRecording().at("a vx out", 0, ping)).at("a vx in", 1.1, answer).expect(t, "ok [a] []")
}
