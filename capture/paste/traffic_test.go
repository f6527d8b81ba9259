package paste

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"synpath/capture/packet"
	"synpath/internal/lab"
)

var be = binary.BigEndian

// traffic makes random frames, from the IP header on.
type traffic struct {
	*rand.Rand
}

func (g *traffic) address(v6 bool) netip.Addr {
	if !v6 {
		return netip.AddrFrom4([4]byte{10, byte(g.IntN(256)), byte(g.IntN(256)), byte(1 + g.IntN(254))})
	}
	b := [16]byte{0x20, 0x01, 0x0d, 0xb8, 15: 1}
	for range g.IntN(10) {
		b[4+g.IntN(12)] |= byte(g.IntN(256))
	}
	return netip.AddrFrom16(b)
}

func (g *traffic) port() uint16 { return uint16(32768 + g.IntN(900)) }

func oneIn[T any](g *traffic, choices ...T) T { return choices[g.IntN(len(choices))] }

func internetSum(start uint16, b []byte) uint16 {
	sum := uint32(start)
	for i, octet := range b {
		sum += uint32(octet) << (8 * (1 - i%2))
	}
	sum = sum>>16 + sum&0xffff
	return ^uint16(sum>>16 + sum&0xffff)
}

// ip wraps a transport's message, whose checksum it fills in rightly, as offload leaves it, or wrongly.
func (g *traffic) ip(src, dst netip.Addr, proto uint8, body []byte) []byte {
	pseudo := packet.PseudoChecksum(src, dst, proto, len(body))
	switch at := map[uint8]int{packet.ProtoTCP: 16, packet.ProtoUDP: 6, packet.ProtoICMPv6: 2}[proto]; {
	case at > 0:
		right := internetSum(pseudo, body)
		be.PutUint16(body[at:], oneIn(g, right, right, pseudo, right^0x0180))
	case proto == packet.ProtoICMP:
		be.PutUint16(body[2:], internetSum(0, body)^oneIn[uint16](g, 0, 0, 0, 0x0180))
	}
	if src.Is6() {
		b := be.AppendUint32(nil, 6<<28|oneIn[uint32](g, 0, 0x10)<<20|oneIn(g, 0, g.Uint32N(1<<20)))
		b = append(be.AppendUint16(b, uint16(len(body))), proto, byte(1+g.IntN(255)))
		return slices.Concat(b, src.AsSlice(), dst.AsSlice(), body)
	}
	b := be.AppendUint16([]byte{0x45, oneIn[byte](g, 0, 0x10, 2, 3)}, uint16(20+len(body)))
	b = append(be.AppendUint16(b, uint16(g.Uint32())), oneIn[byte](g, 0, 0x40), 0, byte(1+g.IntN(255)), proto, 0, 0)
	b = slices.Concat(b, src.AsSlice(), dst.AsSlice())
	be.PutUint16(b[10:], internetSum(0, b))
	return append(b, body...)
}

func (g *traffic) tcp(src, dst netip.AddrPort, flags packet.TCPFlags, seq, ack uint32, size int) []byte {
	var options []byte
	if flags&packet.SYN != 0 && g.IntN(4) > 0 {
		options = be.AppendUint16([]byte{2, 4}, uint16(500+g.IntN(9000)))
	}
	if g.IntN(4) > 0 {
		options = be.AppendUint32(be.AppendUint32(append(options, 1, 1, 8, 10), g.Uint32()), g.Uint32())
	}
	b := be.AppendUint32(be.AppendUint32(ports(src, dst), seq), ack)
	b = append(b, byte(5+len(options)/4)<<4, byte(flags), 1, 0xf6, 0, 0, 0, 0)
	return g.ip(src.Addr(), dst.Addr(), packet.ProtoTCP, slices.Concat(b, options, bytes.Repeat([]byte("x"), size)))
}

func ports(src, dst netip.AddrPort) []byte {
	return be.AppendUint16(be.AppendUint16(nil, src.Port()), dst.Port())
}

func (g *traffic) udp(src, dst netip.AddrPort, payload []byte) []byte {
	b := append(be.AppendUint16(ports(src, dst), uint16(8+len(payload))), 0, 0)
	return g.ip(src.Addr(), dst.Addr(), packet.ProtoUDP, append(b, payload...))
}

func (g *traffic) icmp(src, dst netip.Addr, v4Type, v6Type, code uint8, rest uint32, body []byte) []byte {
	if src.Is6() {
		return g.ip(src, dst, packet.ProtoICMPv6, append(be.AppendUint32([]byte{v6Type, code, 0, 0}, rest), body...))
	}
	return g.ip(src, dst, packet.ProtoICMP, append(be.AppendUint32([]byte{v4Type, code, 0, 0}, rest), body...))
}

func (g *traffic) icmpError(to netip.Addr, about []byte) []byte {
	from, codes := g.address(to.Is6()), []uint8{0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	if to.Is6() {
		codes = []uint8{0, 1, 3, 4, 5}
	}
	switch g.IntN(4) {
	case 0:
		return g.icmp(from, to, packet.ICMPTimeExceeded, packet.ICMP6TimeExceeded, 0, 0, about)
	case 1:
		return g.icmp(from, to, packet.ICMPUnreachable, packet.ICMP6TooBig, 4*uint8(to.BitLen()%128/32), 1280+g.Uint32N(200),
			about)
	}
	return g.icmp(from, to, packet.ICMPUnreachable, packet.ICMP6Unreachable, oneIn(g, codes...), 0, about)
}

// exchange returns the packets of one conversation.
func (g *traffic) exchange() [][]byte {
	v6 := g.IntN(3) == 0
	client := netip.AddrPortFrom(g.address(v6), g.port())
	server := netip.AddrPortFrom(g.address(v6), oneIn(g, 80, 443, g.port()))
	isn, peer := g.Uint32(), g.Uint32()
	syn := g.tcp(client, server, oneIn(g, packet.SYN, packet.SYN|0xc0), isn, 0, 0)
	switch g.IntN(7) {
	case 0:
		reset := g.tcp(server, client, packet.RST|packet.ACK, 0, isn+1, 0)
		return [][]byte{syn, reset, reset}
	case 1:
		return [][]byte{syn, g.icmpError(client.Addr(), syn)}
	case 2:
		server = netip.AddrPortFrom(server.Addr(), packet.DNSPort)
		id := be.AppendUint16(nil, uint16(g.Uint32()))
		question := append([]byte("\x03db1\x07example\x03org\x00\x00"), oneIn[byte](g, 1, 28, 33, 65), 0, 1)
		query := g.udp(client, server, slices.Concat(id, []byte{oneIn[byte](g, 0, 1), 0, 0, 1, 0, 0, 0, 0, 0, 0}, question))
		answer := slices.Concat(id, []byte{oneIn[byte](g, 0x81, 0x85, 0x83), oneIn[byte](g, 0x80, 0x83, 2), 0, 1, 0, 1, 0, 0, 0,
			0}, question,
			[]byte{0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 30, 0, 4, 192, 0, 2, 8})
		return [][]byte{query, oneIn(g, g.udp(server, client, answer), g.icmpError(client.Addr(), query))}
	case 3:
		return [][]byte{
			g.icmp(client.Addr(), server.Addr(), packet.ICMPEchoRequest, packet.ICMP6EchoRequest, 0, isn, make([]byte, 56)),
			g.icmp(server.Addr(), client.Addr(), packet.ICMPEchoReply, packet.ICMP6EchoReply, 0, isn, make([]byte, 56)),
		}
	case 4:
		return [][]byte{g.udp(client, netip.AddrPortFrom(server.Addr(), g.port()), make([]byte, g.IntN(200)))}
	}
	size := 1 + g.IntN(300)
	data := g.tcp(client, server, packet.PSH|packet.ACK, isn+1, peer+1, size)
	return [][]byte{
		syn, g.tcp(server, client, packet.SYN|packet.ACK, peer, isn+1, 0), g.tcp(client, server, packet.ACK, isn+1, peer+1, 0),
		data, data,
		g.tcp(server, client, packet.FIN|packet.ACK, peer+1, isn+1+uint32(size), 0),
		g.tcp(client, server, packet.RST, isn+1, 0, 0),
	}
}

func etherType(ip []byte) []byte {
	switch ip[0] >> 4 {
	case 4:
		return []byte{8, 0}
	case 6:
		return []byte{0x86, 0xdd}
	}
	return []byte{8, 6}
}

func (g *traffic) mac() []byte { return be.AppendUint32([]byte{0x52, 0x54}, g.Uint32()) }

func (g *traffic) ethernet(ip []byte) []byte {
	return slices.Concat(g.mac(), g.mac(), etherType(ip), ip)
}

func (g *traffic) encapsulate(kind int, ip []byte) []byte {
	v6 := g.IntN(4) == 0
	src, dst := netip.AddrPortFrom(g.address(v6), g.port()), g.address(v6)
	vni := be.AppendUint32(nil, g.Uint32N(1<<24)<<8)
	switch kind {
	case 0:
		return g.udp(src, netip.AddrPortFrom(dst, oneIn[uint16](g, 4789, 8472)),
			slices.Concat([]byte{8, 0, 0, 0}, vni, g.ethernet(ip)))
	case 1:
		option := oneIn(g, nil, []byte{1, 2, 0x80, 1, 0, 1, 0, 2})
		return g.udp(src, netip.AddrPortFrom(dst, 6081),
			slices.Concat([]byte{byte(len(option) / 4), 0, 0x65, 0x58}, vni, option, g.ethernet(ip)))
	case 2:
		return g.ip(src.Addr(), dst, map[byte]uint8{4: packet.ProtoIPIP, 6: packet.ProtoIPv6}[ip[0]>>4], ip)
	case 3:
		return g.ip(src.Addr(), dst, packet.ProtoGRE, oneIn(g,
			slices.Concat([]byte{0, 0}, etherType(ip), ip), slices.Concat([]byte{0x20, 0, 0x65, 0x58}, vni, g.ethernet(ip))))
	}
	return ip
}

func (g *traffic) neighbours() [][]byte {
	a, b, mac := g.address(true), g.address(true), g.mac()
	arp := func(operation byte) []byte {
		return slices.Concat([]byte{0, 1, 8, 0, 6, 4, 0, operation}, mac, g.address(false).AsSlice(), make([]byte, 6),
			g.address(false).AsSlice())
	}
	return [][]byte{
		arp(1), arp(2),
		g.icmp(a, b, 0, packet.ICMP6Solicitation, 0, 0, b.AsSlice()),
		g.icmp(b, a, 0, packet.ICMP6Advertisement, 0, 0x60<<24, slices.Concat(b.AsSlice(), []byte{2, 1}, mac)),
	}
}

func (g *traffic) frame(link packet.LinkType, ip []byte) []byte {
	direction := oneIn[byte](g, 0, 3, 4)
	switch link {
	case packet.LinkCooked:
		return slices.Concat([]byte{0, direction, 0, 1, 0, 6}, g.mac(), []byte{0, 0}, etherType(ip), ip)
	case packet.LinkCooked2:
		return slices.Concat(etherType(ip), []byte{0, 0, 0, 0, 0x7f, 2, 0, 1, direction, 6}, g.mac(), []byte{0, 0}, ip)
	case packet.LinkEthernet:
		return slices.Concat(g.mac(), g.mac(), oneIn(g, nil, nil, []byte{0x81, 0, 0, 120}), etherType(ip), ip)
	}
	return ip
}

// midnight is a little after the first packet of a sample.
var midnight = time.Date(2025, 3, 11, 0, 0, 0, 0, time.UTC)

// sample is random packets, as a pcap file and as the decoder reads them.
type sample struct {
	pcap    []byte
	packets []packet.Packet
	times   []int64
}

func newSample(g *traffic, link packet.LinkType, exchanges int) *sample {
	le := binary.LittleEndian
	s := &sample{pcap: le.AppendUint32([]byte{0xd4, 0xc3, 0xb2, 0xa1, 2, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0},
		uint32(link))}
	var all [][]byte
	for range exchanges {
		kind := g.IntN(8)
		for _, ip := range g.exchange() {
			all = append(all, g.encapsulate(kind, ip))
		}
	}
	if link != packet.LinkRaw {
		all = append(all, g.neighbours()...)
	}
	at := midnight.Add(-2 * time.Second)
	for _, ip := range all {
		frame := g.frame(link, ip)
		at = at.Add(time.Duration(1+g.IntN(100_000)) * time.Microsecond)
		for _, field := range []int{int(at.Unix()), at.Nanosecond() / 1000, len(frame), len(frame)} {
			s.pcap = le.AppendUint32(s.pcap, uint32(field))
		}
		s.pcap = append(s.pcap, frame...)
		s.packets, s.times = append(s.packets, *new(packet.Decoder).Decode(link, frame, len(frame))),
			append(s.times, at.UnixNano())
	}
	return s
}

func (s *sample) print(t testing.TB, flags ...string) string {
	t.Helper()
	lab.RequireTools(t, "tcpdump")
	tcpdump := exec.CommandContext(t.Context(), "tcpdump", append([]string{"-nn", "-r", "-"}, flags...)...)
	tcpdump.Stdin, tcpdump.Env = bytes.NewReader(s.pcap), append(os.Environ(), "TZ=UTC")
	text, err := tcpdump.Output()
	if err != nil {
		t.Fatalf("tcpdump %v: %v", flags, err)
	}
	return string(text)
}
