package redact

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"synpath/capture/packet"
)

func samplePackets() (packets []packet.Packet) {
	const known = packet.HasTTL | packet.HasID
	for _, family := range [][4]string{{"10.1.1.1", "10.2.2.2", "192.0.2.1", "192.0.2.2"},
		{"fd01::1", "fd02::2", "2001:db8::1", "2001:db8::2"}} {
		src, dst := netip.MustParseAddr(family[0]), netip.MustParseAddr(family[1])
		ip := uint32(ipHeaderLen(src))
		base := packet.Header{Src: src, Dst: dst, TTL: 61, ID: 77, DontFragment: true}
		syn, query, ping, unreachable := base, base, base, base
		syn.Proto, syn.SrcPort, syn.DstPort, syn.Seq, syn.Flags = packet.ProtoTCP, 40000, 443, 12345, packet.SYN
		syn.MSS, syn.TSval, syn.Payload, syn.Length = 1410, 1<<20+9, 7, ip+47
		syn.Known = known | packet.HasPorts | packet.HasSeq | packet.HasFlags | packet.HasTSval
		query.Proto, query.SrcPort, query.DstPort, query.DNSID, query.Payload, query.Length = packet.ProtoUDP, 40000, 53, 9, 31,
			ip+39
		query.Known = known | packet.HasPorts | packet.HasDNSID
		ping.Proto, ping.ICMPType, ping.EchoID, ping.EchoSeq, ping.Length = packet.ProtoICMP, packet.ICMPEchoRequest, 5, 6, ip+64
		unreachable.Proto, unreachable.ICMPType, unreachable.ICMPCode = packet.ProtoICMP, packet.ICMPUnreachable,
			packet.ICMPNeedsFragmentation
		if src.Is6() {
			ping.Proto, ping.ICMPType = packet.ProtoICMPv6, packet.ICMP6EchoRequest
			unreachable.Proto, unreachable.ICMPType, unreachable.ICMPCode = packet.ProtoICMPv6, packet.ICMP6TooBig, 0
		}
		ping.Known, unreachable.Known, unreachable.MTU, unreachable.Length = known|packet.HasEcho, known, 1400, 2*ip+48
		outer := func(kind packet.TunnelKind, port uint16, vni uint32, bad bool) packet.Tunnel {
			from, to := netip.MustParseAddr(family[2]), netip.MustParseAddr(family[3])
			return packet.Tunnel{Kind: kind, Src: from, Dst: to, SrcPort: port / 2, DstPort: port, VNI: vni, BadChecksum: bad}
		}
		for _, tunnel := range []packet.Tunnel{
			{}, outer(packet.VXLAN, 8472, 1, false), outer(packet.VXLAN, 4789, 4096, true),
			outer(packet.Geneve, packet.GenevePort, 2, false),
			outer(packet.IPIP, 0, 0, false), outer(packet.GRE, 0, 3, false), outer(packet.ERSPAN, 0, 0, false),
		} {
			packets = append(packets,
				packet.Packet{Kind: packet.TCP, Tunnel: tunnel, Header: syn,
					Link: packet.Link{Dir: packet.Transit, SrcMAC: packet.MAC{2, 1}}},
				packet.Packet{Kind: packet.DNS, Tunnel: tunnel, Header: query, Question: []byte("secret.domain"),
					QuestionType: 28},
				packet.Packet{Kind: packet.EchoRequest, Tunnel: tunnel, Header: ping,
					Link: packet.Link{DstMAC: packet.MAC{2, 2}, VLAN: 7}},
				packet.Packet{Kind: packet.ICMPError, Tunnel: tunnel, Header: unreachable, Quote: syn},
			)
		}
	}
	return packets
}

func TestFrameDecodesToTheSameFieldsWithStandIns(t *testing.T) {
	r := New()
	for _, want := range samplePackets() {
		got := new(packet.Decoder).Decode(r.Frame(&want, packet.LinkRaw))
		for _, addr := range []*netip.Addr{&want.Src, &want.Dst, &want.Tunnel.Src, &want.Tunnel.Dst, &want.Quote.Src,
			&want.Quote.Dst} {
			*addr = r.Addr(*addr)
		}
		if want.SrcMAC, want.DstMAC = r.MAC(want.SrcMAC), r.MAC(want.DstMAC); want.Question != nil {
			want.Question = []byte("name-a.name-b")
		}
		options := cmp.Options{
			cmpopts.EquateComparable(netip.Addr{}), cmpopts.IgnoreFields(packet.Packet{}, "HeaderLen", "Tunnel.Length"),
		}
		if diff := cmp.Diff(&want, got, options); diff != "" {
			t.Errorf("%s:\n%s", want.Tunnel.Kind, diff)
		}
	}
}

func FuzzFrame(f *testing.F) {
	r := New()
	for _, p := range samplePackets() {
		link, frame, _ := r.Frame(&p, packet.LinkRaw)
		f.Add(uint16(link), append(frame, "the payload"...))
	}
	f.Fuzz(func(t *testing.T, link uint16, frame []byte) {
		p := new(packet.Decoder).Decode(packet.LinkType(link), frame, len(frame))
		if p.Kind == packet.Other || p.Kind == packet.Neighbour {
			return
		}
		if _, redacted, _ := r.Frame(p, packet.LinkType(link)); bytes.Contains(redacted, []byte("the payload")) {
			t.Errorf("the payload is in % x", redacted)
		}
	})
}
