package packet

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

type stack = []gopacket.SerializableLayer

var secret = []byte("application payload that must stay out of HeaderLen")

// maker builds random frames with gopacket.
type maker struct{ *rand.Rand }

func (m maker) bytes(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(1 + m.IntN(200))
	}
	return b
}

func (m maker) ethernet(next layers.EthernetType) *layers.Ethernet {
	return &layers.Ethernet{SrcMAC: m.bytes(6), DstMAC: m.bytes(6), EthernetType: next}
}

func (m maker) ip(v6 bool, proto layers.IPProtocol) (gopacket.NetworkLayer, layers.EthernetType) {
	if v6 {
		return &layers.IPv6{
			Version: 6, HopLimit: uint8(m.IntN(256)), FlowLabel: m.Uint32N(1 << 20), NextHeader: proto, SrcIP: m.bytes(16),
			DstIP: m.bytes(16),
		}, layers.EthernetTypeIPv6
	}
	ip := &layers.IPv4{Version: 4, TTL: uint8(m.IntN(256)), Id: uint16(m.Uint32()), Protocol: proto, SrcIP: m.bytes(4),
		DstIP: m.bytes(4)}
	if m.IntN(4) == 0 {
		ip.Flags, ip.Options = layers.IPv4DontFragment,
			[]layers.IPv4Option{{OptionType: 148, OptionLength: 4, OptionData: []byte{0, 0}}}
	}
	return ip, layers.EthernetTypeIPv4
}

func (m maker) udp(v6 bool, port uint16) (stack, layers.EthernetType) {
	ip, etherType := m.ip(v6, layers.IPProtocolUDP)
	udp := &layers.UDP{SrcPort: layers.UDPPort(20000 + m.IntN(9999)), DstPort: layers.UDPPort(port)}
	_ = udp.SetNetworkLayerForChecksum(ip)
	return stack{ip.(gopacket.SerializableLayer), udp}, etherType
}

func (m maker) inner() (stack, layers.EthernetType) {
	v6 := m.IntN(2) == 0
	switch m.IntN(4) {
	case 0:
		headers, etherType := m.udp(v6, DNSPort)
		question := layers.DNSQuestion{Name: []byte("shop.example.test"), Type: layers.DNSType(1 + m.IntN(30)),
			Class: layers.DNSClassIN}
		return append(headers, &layers.DNS{ID: uint16(m.Uint32()), QR: m.IntN(2) == 0,
			Questions: []layers.DNSQuestion{question}}), etherType
	case 1:
		ip, etherType := m.ip(false, layers.IPProtocolICMPv4)
		echo := &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(ICMPEchoRequest, 0), Id: uint16(m.Uint32()),
			Seq: uint16(m.Uint32())}
		return stack{ip.(gopacket.SerializableLayer), echo, gopacket.Payload(secret)}, etherType
	}
	ip, etherType := m.ip(v6, layers.IPProtocolTCP)
	tcp := &layers.TCP{
		SrcPort: layers.TCPPort(20000 + m.IntN(9999)), DstPort: 8080, Seq: m.Uint32(), Ack: m.Uint32(), SYN: true,
		ACK: m.IntN(2) == 0,
		Options: []layers.TCPOption{
			{OptionType: layers.TCPOptionKindMSS, OptionData: m.bytes(2)}, {OptionType: layers.TCPOptionKindNop},
			{OptionType: layers.TCPOptionKindTimestamps, OptionData: m.bytes(8)},
		}[m.IntN(3):],
	}
	_ = tcp.SetNetworkLayerForChecksum(ip)
	return stack{ip.(gopacket.SerializableLayer), tcp, gopacket.Payload(secret)}, etherType
}

func (m maker) frame(t testing.TB) ([]byte, TunnelKind) {
	all, etherType := m.inner()
	tunnel := TunnelKind(m.IntN(int(GRE) + 1))
	var outer stack
	switch inner := etherType; tunnel {
	case VXLAN:
		outer, etherType = m.udp(m.IntN(2) == 0, 4789)
		outer = append(outer, &layers.VXLAN{ValidIDFlag: true, VNI: 42}, m.ethernet(inner))
	case Geneve:
		outer, etherType = m.udp(m.IntN(2) == 0, GenevePort)
		outer = append(outer, gopacket.Payload{0, 0, 0x65, 0x58, 0, 0, 42, 0}, m.ethernet(inner))
	case IPIP, GRE:
		proto := map[layers.EthernetType]layers.IPProtocol{layers.EthernetTypeIPv4: ProtoIPIP,
			layers.EthernetTypeIPv6: ProtoIPv6}[inner]
		if tunnel == GRE {
			proto, all = ProtoGRE, append(stack{&layers.GRE{Protocol: inner, KeyPresent: true, Key: 42,
				SeqPresent: m.IntN(2) == 0}}, all...)
		}
		var ip gopacket.NetworkLayer
		ip, etherType = m.ip(m.IntN(2) == 0, proto)
		outer = stack{ip.(gopacket.SerializableLayer)}
	}
	all = append(outer, all...)
	if m.IntN(5) == 0 {
		all, etherType = append(stack{&layers.MPLS{Label: 99, StackBottom: true, TTL: 9}}, all...), layers.EthernetTypeMPLSUnicast
	}
	for range m.IntN(3) {
		all, etherType = append(stack{&layers.Dot1Q{VLANIdentifier: uint16(1 + m.IntN(4000)), Type: etherType}}, all...),
			layers.EthernetTypeDot1Q
	}
	return serialize(t, append(stack{m.ethernet(etherType)}, all...)), tunnel
}

func serialize(t testing.TB, all stack) []byte {
	t.Helper()
	buffer := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		all...); err != nil {
		t.Fatal(err)
	}
	return buffer.Bytes()
}

func addr(ip net.IP) netip.Addr {
	parsed, _ := netip.AddrFromSlice(ip)
	return parsed
}

// headerByGopacket is the innermost header as gopacket decodes it.
func headerByGopacket(frame []byte) (h Header, outermost netip.Addr, question string) {
	for _, layer := range gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default).Layers() {
		switch l := layer.(type) {
		case *layers.IPv4:
			h = Header{
				Src: addr(l.SrcIP), Dst: addr(l.DstIP), Proto: uint8(l.Protocol), TTL: l.TTL, ID: l.Id, Length: uint32(l.Length),
				DontFragment: l.Flags&layers.IPv4DontFragment != 0,
			}
		case *layers.IPv6:
			h = Header{
				Src: addr(l.SrcIP), Dst: addr(l.DstIP), Proto: uint8(l.NextHeader), TTL: l.HopLimit, ID: uint16(l.FlowLabel),
				Length: uint32(l.Length) + 40, DontFragment: true,
			}
		case *layers.UDP:
			h.SrcPort, h.DstPort, h.Payload = uint16(l.SrcPort), uint16(l.DstPort), uint32(len(l.Payload))
		case *layers.DNS:
			h.DNSID, h.DNSReply, question = l.ID, l.QR, string(l.Questions[0].Name)
		case *layers.ICMPv4:
			h.ICMPType, h.EchoID, h.EchoSeq = l.TypeCode.Type(), l.Id, l.Seq
		case *layers.TCP:
			h.SrcPort, h.DstPort, h.Seq, h.Ack, h.Payload = uint16(l.SrcPort), uint16(l.DstPort), l.Seq, l.Ack,
				uint32(len(l.Payload))
			h.Flags = TCPFlags(l.Contents[13])
			for _, option := range l.Options {
				switch option.OptionType {
				case layers.TCPOptionKindMSS:
					h.MSS = binary.BigEndian.Uint16(option.OptionData)
				case layers.TCPOptionKindTimestamps:
					h.TSval = binary.BigEndian.Uint32(option.OptionData)
				}
			}
		}
		if !outermost.IsValid() {
			outermost = h.Src
		}
	}
	return h, outermost, question
}

var sameFields = cmp.Options{cmpopts.EquateComparable(netip.Addr{}), cmpopts.IgnoreFields(Header{}, "Known")}

func TestDecoderAgreesWithGopacket(t *testing.T) {
	var d Decoder
	for seed := range uint64(3000) {
		frame, tunnel := maker{rand.New(rand.NewPCG(seed, 0))}.frame(t)
		want, outermost, question := headerByGopacket(frame)
		got := d.Decode(LinkEthernet, frame, len(frame))
		if diff := cmp.Diff(want, got.Header, sameFields); diff != "" {
			t.Fatalf("seed %d (-gopacket +ours):\n%s", seed, diff)
		}
		if got.Tunnel.Kind != tunnel || got.Tunnel.BadChecksum || tunnel != NoTunnel && got.Tunnel.Src != outermost {
			t.Fatalf("seed %d: tunnel %+v, want a sound %v from %v", seed, got.Tunnel, tunnel, outermost)
		}
		if got.Kind == DNS && string(got.Question) != question {
			t.Fatalf("seed %d: question %q, want %q", seed, got.Question, question)
		}
		if payload := frame[got.HeaderLen:]; got.Kind != DNS && !bytes.Equal(payload, secret) {
			t.Fatalf("seed %d: after the headers come %q", seed, payload)
		}
		if cut := d.Decode(LinkEthernet, frame[:got.HeaderLen], len(frame)); !cmp.Equal(want, cut.Header, sameFields) {
			t.Fatalf("seed %d: without its payload it reads %+v", seed, cut.Header)
		}
	}
}

func tcpSYN(t testing.TB, v6 bool) []byte {
	ip, _ := maker{rand.New(rand.NewPCG(1, 1))}.ip(v6, layers.IPProtocolTCP)
	tcp := &layers.TCP{SrcPort: 4000, DstPort: 80, Seq: 1234, SYN: true}
	_ = tcp.SetNetworkLayerForChecksum(ip)
	return serialize(t, stack{ip.(gopacket.SerializableLayer), tcp})
}

func TestLinkTypes(t *testing.T) {
	v4, v6, mac := tcpSYN(t, false), tcpSYN(t, true), []byte{2, 0, 0, 0, 0, 9}
	extended := slices.Concat(v6[:40], []byte{44, 0, 1, 4, 0, 0, 0, 0}, []byte{ProtoTCP, 0, 0, 0, 0, 0, 0, 1}, v6[40:])
	extended[5], extended[6] = extended[5]+16, 0
	offloaded := slices.Concat(v4[:2], []byte{0, 0}, v4[4:])
	pktap := make([]byte, 108)
	pktap[0], pktap[8], pktap[36] = 108, byte(LinkRaw), 2
	copy(pktap[12:], "en0")
	erspan := slices.Concat(v4[:20], []byte{0x10, 0, 0x88, 0xbe}, make([]byte, 4+8+12), []byte{8, 0}, v4)
	erspan[0], erspan[3], erspan[9] = 0x45, byte(len(erspan)), ProtoGRE
	for name, test := range map[string]struct {
		link  LinkType
		frame []byte
		want  Link
	}{
		"raw":                    {LinkRaw, v6, Link{}},
		"IPv6 extension headers": {LinkIPv6, extended, Link{}},
		"offload's empty length": {LinkIPv4, offloaded, Link{}},
		"ERSPAN":                 {LinkRaw, erspan, Link{}},
		"BSD loopback":           {LinkNull, slices.Concat([]byte{30, 0, 0, 0}, v6), Link{}},
		"PPPoE": {LinkEthernet,
			slices.Concat(make([]byte, 12), []byte{0x88, 0x64, 0x11, 0, 0, 1, 0, 42, 0, 0x21}, v4), Link{}},
		"pktap": {LinkPktap, slices.Concat(pktap, v4), Link{Dir: Out, IfName: []byte("en0")}},
		"cooked v1": {
			LinkCooked, slices.Concat([]byte{0, 3, 0, 1, 0, 6}, mac, []byte{0, 0, 8, 0}, v4),
			Link{Dir: Transit, SrcMAC: MAC(mac)},
		},
		"cooked v2": {
			LinkCooked2, slices.Concat([]byte{0x86, 0xdd, 0, 0, 0, 0, 0, 7, 0, 1, 4, 6}, mac, []byte{0, 0}, v6),
			Link{Dir: Out, SrcMAC: MAC(mac), IfIndex: 7},
		},
		"NFLOG, little-endian": {LinkNFLOG, slices.Concat([]byte{2, 0, 0, 0, 8, 0, 4, 0, 0, 0, 0, 3, 44, 0, 9, 0}, v4),
			Link{Dir: In, IfIndex: 3}},
		"NFLOG, big-endian": {LinkNFLOG, slices.Concat([]byte{2, 0, 0, 0, 0, 8, 0, 5, 0, 0, 0, 3, 0, 44, 0, 9}, v4),
			Link{Dir: Out, IfIndex: 3}},
	} {
		got := new(Decoder).Decode(test.link, test.frame, len(test.frame))
		if got.Kind != TCP || got.Seq != 1234 || got.Payload != 0 || !cmp.Equal(test.want, got.Link) || !test.link.Supported() {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func inVXLAN(t testing.TB, inner []byte) []byte {
	m := maker{rand.New(rand.NewPCG(2, 2))}
	outer, _ := m.udp(false, 8472)
	outer[0].(*layers.IPv4).Options = nil
	return serialize(t, append(outer, &layers.VXLAN{ValidIDFlag: true, VNI: 1}, m.ethernet(layers.EthernetTypeIPv4),
		gopacket.Payload(inner)))
}

func TestOffloadIsNotABadOuterChecksum(t *testing.T) {
	const outerSum = 26
	var d Decoder
	sound := inVXLAN(t, tcpSYN(t, false))
	p := *d.Decode(LinkRaw, sound, len(sound))
	innerSum := p.HeaderLen - 4
	for name, test := range map[string]struct {
		at    int
		value uint16
		bad   bool
	}{
		"wrong":            {outerSum, 0x1234, true},
		"absent":           {outerSum, 0, false},
		"outer unfinished": {outerSum, PseudoChecksum(p.Tunnel.Src, p.Tunnel.Dst, ProtoUDP, len(sound)-20), false},
		"inner unfinished": {innerSum, PseudoChecksum(p.Src, p.Dst, ProtoTCP, 20), false},
		"inner damaged":    {innerSum, 0x1234, true},
	} {
		frame := slices.Clone(sound)
		binary.BigEndian.PutUint16(frame[test.at:], test.value)
		if got := d.Decode(LinkRaw, frame, len(frame)).Tunnel.BadChecksum; got != test.bad {
			t.Errorf("%s: BadChecksum is %v", name, got)
		}
	}
}

func TestErrorQuotingATunnelGivesTheInnerPacket(t *testing.T) {
	ip, _ := maker{rand.New(rand.NewPCG(3, 3))}.ip(false, layers.IPProtocolICMPv4)
	icmp := &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(ICMPUnreachable, ICMPNeedsFragmentation), Seq: 1400}
	frame := serialize(t, stack{ip.(gopacket.SerializableLayer), icmp, gopacket.Payload(inVXLAN(t, tcpSYN(t, false))),
		gopacket.Payload(secret)})
	got := new(Decoder).Decode(LinkRaw, frame, len(frame))
	if got.Kind != ICMPError || got.MTU != 1400 || !got.QuoteInTunnel || got.Quote.Seq != 1234 || got.Tunnel.Kind != NoTunnel ||
		!bytes.Equal(bytes.TrimLeft(frame[got.HeaderLen:], "\x00"), secret) {
		t.Errorf("got %+v", got)
	}
}

func TestDecodeDoesNotAllocate(t *testing.T) {
	var frames [][]byte
	for seed := range uint64(50) {
		frame, _ := maker{rand.New(rand.NewPCG(seed, 0))}.frame(t)
		frames = append(frames, frame)
	}
	d := new(Decoder)
	if allocations := testing.AllocsPerRun(5, func() {
		for _, frame := range frames {
			d.Decode(LinkEthernet, frame, len(frame))
		}
	}); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func FuzzDecode(f *testing.F) {
	for seed := range uint64(30) {
		frame, _ := maker{rand.New(rand.NewPCG(seed, 0))}.frame(f)
		f.Add(uint16(LinkEthernet), frame)
	}
	for _, link := range []LinkType{LinkRaw, LinkNull, LinkCooked, LinkCooked2, LinkNFLOG, LinkPktap} {
		f.Add(uint16(link), inVXLAN(f, tcpSYN(f, false)))
	}
	f.Fuzz(func(t *testing.T, link uint16, frame []byte) {
		checkSkim(t, LinkType(link), frame)
		if p := new(Decoder).Decode(LinkType(link), frame, len(frame)+100); p.HeaderLen > len(frame) ||
			p.Kind != Other && !p.Src.IsValid() {
			t.Errorf("a frame of %d bytes gives %+v", len(frame), p)
		}
	})
}

func TestDNSOnABackendsPort(t *testing.T) {
	for _, test := range []struct {
		dst              string
		srcPort, dstPort uint16
		reply            bool
		want             Kind
	}{
		{"10.0.0.2", 40000, 5353, false, DNS}, {"10.0.0.2", 1053, 40000, true, DNS},
		{"224.0.0.251", 40000, 5353, false, UDP}, {"10.0.0.2", 5353, 5353, false, UDP},
		{"10.0.0.2", 8053, 443, false, UDP}, {"10.0.0.2", 40000, 5354, false, UDP},
	} {
		ip := &layers.IPv4{Version: 4, Protocol: ProtoUDP, SrcIP: net.IP{10, 0, 0, 1}, DstIP: net.ParseIP(test.dst)}
		udp := &layers.UDP{SrcPort: layers.UDPPort(test.srcPort), DstPort: layers.UDPPort(test.dstPort)}
		_ = udp.SetNetworkLayerForChecksum(ip)
		frame := serialize(t, stack{ip, udp, &layers.DNS{ID: 7, QR: test.reply,
			Questions: []layers.DNSQuestion{{Name: []byte("a.test"), Type: 1}}}})
		if got := new(Decoder).Decode(LinkRaw, frame, len(frame)).Kind; got != test.want {
			t.Errorf("%+v: got the kind %d", test, got)
		}
	}
}
