package live

import (
	"bytes"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/bpf"

	"synpath/capture/packet"
	"synpath/capture/stream"
)

var secret = []byte("a secret of some length")

// layer is bytes and the number, an EtherType or an IP protocol, by which the layer below names them.
type layer struct {
	number uint16
	bytes  []byte
}

func words(values ...uint16) (b []byte) {
	for _, value := range values {
		b = be.AppendUint16(b, value)
	}
	return b
}

func tcp(src, dst uint16, flags packet.TCPFlags, seq, ack uint32, payload []byte) layer {
	header := be.AppendUint32(be.AppendUint32(words(src, dst), seq), ack)
	return layer{packet.ProtoTCP, slices.Concat(header, words(5<<12|uint16(flags), 0, 0, 0), payload)}
}

func udp(src, dst uint16, payload ...[]byte) layer {
	data := slices.Concat(payload...)
	return layer{packet.ProtoUDP, append(words(src, dst, uint16(8+len(data)), 0), data...)}
}

func ipv4(src, dst byte, optionWords int, inner layer) layer {
	size := 20 + 4*optionWords
	header := append(words(uint16(0x45+optionWords)<<8, uint16(size+len(inner.bytes)), 0, 0, 64<<8|inner.number, 0), 10, 0, 0,
		src, 10, 0, 0, dst)
	return layer{etherIPv4, slices.Concat(header, make([]byte, 4*optionWords), inner.bytes)}
}

func randomIP(random *rand.Rand, inner layer) layer {
	if random.IntN(2) == 0 {
		return ipv4(1, 2, random.IntN(3), inner)
	}
	if random.IntN(8) == 0 {
		inner = layer{60, append(words(inner.number<<8, 0, 0, 0), inner.bytes...)}
	}
	return layer{etherIPv6, slices.Concat(words(0x6000, 0, uint16(len(inner.bytes)), inner.number<<8|64),
		bytes.Repeat([]byte{0x20}, 32), inner.bytes)}
}

// randomPacket returns a packet in up to three tunnels, and whether a capture of handshakes wants it.
func randomPacket(random *rand.Rand) (l layer, wanted bool) {
	question := slices.Concat(words(7, 0x8000, 1, 1, 0, 0), []byte("\x03web\x00"), words(1, 1))
	kinds := []layer{
		tcp(40000, 80, packet.ACK, 1, 1, secret), udp(40000, 443, secret),
		tcp(40000, 80, packet.SYN, 1, 0, secret), tcp(80, 40000, packet.RST, 1, 0, secret),
		udp(53, 4789, question, secret), udp(40000, 9, secret), udp(9, 40000, secret),
		{packet.ProtoICMP, append(words(8<<8, 0, 1, 1), secret...)},
		{packet.ProtoICMP, append(words(3<<8, 0, 0, 0), ipv4(2, 1, 0, tcp(1, 2, packet.ACK, 1, 1, secret)).bytes...)},
	}
	kind := random.IntN(len(kinds))
	l = randomIP(random, kinds[kind])
	for range random.IntN(4) {
		ethernet := slices.Concat(make([]byte, 12), words(l.number), l.bytes)
		tunnels := []layer{
			udp(50000, 8472, words(0x0800, 0, 0, 0), ethernet), udp(50000, 5000, words(0x0800, 0, 0, 0), ethernet),
			udp(50000, packet.GenevePort, words(0x0200, etherBridging, 0, 0, 0, 0, 0, 0), ethernet),
			{map[uint16]uint16{etherIPv4: packet.ProtoIPIP, etherIPv6: packet.ProtoIPv6}[l.number], l.bytes},
			{packet.ProtoGRE, append(words(0, l.number), l.bytes...)},
			{packet.ProtoGRE, append(words(0x2000, etherBridging, 0, 7), ethernet...)},
			{packet.ProtoGRE, append(words(0x3000, l.number, 0, 7, 0, 1), l.bytes...)},
		}
		l = randomIP(random, tunnels[random.IntN(len(tunnels))])
	}
	return l, kind >= 2
}

func captured(l layer, ifIndex uint32) *stream.Packet {
	data := append(make([]byte, stream.CookedLen), l.bytes...)
	(&sll2Header{etherType: l.number, ifIndex: ifIndex}).put(data)
	return &stream.Packet{Data: data, WireLen: len(data)}
}

func newFilter(t *testing.T, plan stream.Plan, start stream.Start) *PacketFilter {
	t.Helper()
	filter, err := NewPacketFilter(&plan, &start)
	if err != nil {
		t.Fatal(err)
	}
	return filter
}

func TestKernelFilterPassesAllThatIsKept(t *testing.T) {
	plan := stream.Plan{HandshakeOnly: true, UDPPorts: []uint16{9}, VXLANPorts: []uint16{5000}}
	keeper, random := newFilter(t, plan, stream.Start{}), rand.New(rand.NewPCG(1, 2))
	unwanted, stopped := 0, 0
	for range 3000 {
		l, wanted := randomPacket(random)
		filter, err := bpf.NewVM(append([]bpf.Instruction{bpf.LoadConstant{Val: uint32(l.number)}}, kernelFilter(&plan)...))
		if err != nil {
			t.Fatal(err)
		}
		passed, _ := filter.Run(l.bytes)
		p := captured(l, 1)
		switch kept := keeper.Keep(p) != nil; {
		case kept != wanted:
			t.Fatalf("kept: %v, want %v: %x", kept, wanted, l.bytes)
		case kept && passed < len(p.Data)-stream.CookedLen:
			t.Fatalf("the kernel would pass %d bytes of %x", passed, l.bytes)
		case kept && bytes.Contains(p.Data, secret[:4]):
			t.Fatalf("payload was kept: %q", p.Data)
		case !kept:
			if unwanted++; passed == 0 {
				stopped++
			}
		}
	}
	if stopped < unwanted/2 {
		t.Errorf("the kernel would stop only %d of %d unwanted packets", stopped, unwanted)
	}
}

func TestPacketFilterLeavesOutLoginsAndOtherRanges(t *testing.T) {
	filter := newFilter(t, stream.Plan{}, stream.Start{
		Ranges: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/30"), netip.MustParsePrefix("10.0.0.9/32")},
		Logins: []stream.Login{{Client: netip.MustParseAddrPort("10.0.0.1:40000"),
			Server: netip.MustParseAddrPort("10.0.0.2:22")}},
	})
	for _, test := range []struct {
		src, dst byte
		port     uint16
		want     bool
	}{{1, 2, 40000, false}, {1, 2, 40001, true}, {8, 9, 40000, true}, {7, 8, 40001, false}} {
		if got := filter.Keep(captured(ipv4(test.src, test.dst, 0, tcp(test.port, 22, packet.RST, 0, 0, nil)),
			1)) != nil; got != test.want {
			t.Errorf("%+v: kept: %v", test, got)
		}
	}
}

func TestThinningKeepsTimeoutsAndAcknowledgements(t *testing.T) {
	for _, plan := range []stream.Plan{{Follow: true}, {}} {
		filter, random := newFilter(t, plan, stream.Start{}), rand.New(rand.NewPCG(3, 4))
		total, now, lastKept := 0, time.Duration(0), time.Duration(0)
		// Each packet is seen at two points, as on a router.
		kept := func(l layer) bool {
			in, out := captured(l, 1), captured(l, 2)
			in.Time, out.Time = int64(now), int64(now)
			first, second := filter.Keep(in) != nil, filter.Keep(out) != nil
			if first {
				total, lastKept = total+1, now
			}
			return first && second
		}
		data := func(seq uint32) layer { return ipv4(2, 1, 0, tcp(80, 40000, packet.ACK, seq, 1, secret)) }
		seq := ^uint32(0) - 1000 // so that it wraps
		if kept(data(seq-uint32(len(secret)))) == plan.Follow {
			t.Fatalf("%+v: only a capture follows a connection that began before it", plan)
		}
		kept(ipv4(1, 2, 0, tcp(40000, 80, packet.SYN, 0, 0, nil)))
		const segments = 20_000
		for i := range segments {
			if now += time.Millisecond; i > 0 && now-lastKept > 2*time.Duration(sampleInterval) {
				t.Fatalf("thinning made a pause of %v", now-lastKept)
			}
			owed := kept(data(seq))
			if random.IntN(1000) == 0 {
				if now, owed = now+200*time.Millisecond, true; !kept(data(seq)) {
					t.Fatalf("the resend of segment %d was left out", i)
				}
			}
			seq += uint32(len(secret))
			if !kept(ipv4(1, 2, 0, tcp(40000, 80, packet.ACK, 1, seq, nil))) && owed {
				t.Fatalf("segment %d was kept without its acknowledgement", i)
			}
		}
		if total > segments/10 {
			t.Errorf("%d packets were kept", total)
		}
	}
}

func TestEncoderKeepsDirectionAndSource(t *testing.T) {
	own, other, third := []byte{2, 0, 0, 0, 0, 1}, []byte{2, 0, 0, 0, 0, 2}, []byte{2, 0, 0, 0, 0, 3}
	ip := ipv4(1, 2, 0, tcp(1, 2, packet.SYN, 0, 0, nil)).bytes
	encoder := SLL2Encoder{Interface: net.Interface{Index: 3, HardwareAddr: own}}
	for _, test := range []struct {
		link   packet.LinkType
		header []byte
		dir    packet.Direction
		source []byte
	}{
		{packet.LinkEthernet, slices.Concat(other, own, words(etherIPv4)), packet.Out, own},
		{packet.LinkEthernet, slices.Concat(own, other, words(etherIPv4)), packet.In, other},
		{packet.LinkEthernet, slices.Concat(third, other, words(etherIPv4)), packet.Transit, other},
		{packet.LinkCooked, slices.Concat(words(outgoing, 1, 6), own, words(0, etherIPv4)), packet.Out, own},
		{packet.LinkNull, []byte{2, 0, 0, 0}, packet.In, make([]byte, 6)},
	} {
		frame := append(test.header, ip...)
		p := encoder.Encode(test.link, frame, len(frame), 0)
		got := new(packet.Decoder).Decode(packet.LinkCooked2, p.Data, p.WireLen)
		if got.Kind != packet.TCP || got.Dir != test.dir || got.SrcMAC != packet.MAC(test.source) || got.IfIndex != 3 ||
			p.WireLen != len(p.Data) {
			t.Errorf("link %d, header %x: got %+v", test.link, test.header, got.Link)
		}
	}
}
