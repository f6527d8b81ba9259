package redact

import (
	"encoding/binary"
	"math"
	"net/netip"
	"strings"

	"synpath/capture/packet"
)

var be = binary.BigEndian

const (
	etherIPv4, etherBridging, etherVLAN, etherIPv6, etherERSPAN = 0x0800, 0x6558, 0x8100, 0x86dd, 0x88be

	defaultTTL = 64
)

// layer is the headers of a packet, and the length of the payload that is left out after them.
type layer struct {
	head []byte
	cut  int
}

func (l layer) size() int { return len(l.head) + l.cut }

func (l layer) after(header []byte) layer { return layer{append(header, l.head...), l.cut} }

// Frame builds a frame from a packet's decoded fields alone, with stand-ins for its addresses and fresh checksums. No
// payload, option or padding of the original can be in it. The packet must be of a Kind that can belong to a flow.
func (r *Redactor) Frame(p *packet.Packet, link packet.LinkType) (newLink packet.LinkType, frame []byte, wireLen int) {
	l := r.ip(&p.Header, r.transport(p, &p.Header))
	outermost := p.Src
	if p.Tunnel.Kind != packet.NoTunnel {
		l, outermost = r.tunnel(&p.Tunnel, etherType(p.Src), l), p.Tunnel.Src
	}
	src, dst := r.MAC(p.SrcMAC), r.MAC(p.DstMAC)
	var header []byte
	switch {
	case link == packet.LinkEthernet || p.DstMAC != (packet.MAC{}):
		newLink, header = packet.LinkEthernet, append(dst[:], src[:]...)
	case p.Dir != packet.NoDirection:
		packetType := [...]byte{packet.In: 0, packet.Transit: 3, packet.Out: 4}[p.Dir]
		newLink, header = packet.LinkCooked, append(append([]byte{0, packetType, 0, 1, 0, 6}, src[:]...), 0, 0)
	default:
		return packet.LinkRaw, l.head, l.size()
	}
	if p.VLAN != 0 {
		header = words(header, etherVLAN, p.VLAN)
	}
	l = l.after(words(header, etherType(outermost)))
	return newLink, l.head, l.size()
}

func etherType(addr netip.Addr) uint16 {
	if addr.Is4() {
		return etherIPv4
	}
	return etherIPv6
}

func ipHeaderLen(addr netip.Addr) int {
	if addr.Is4() {
		return 20
	}
	return 40
}

func words(b []byte, values ...uint16) []byte {
	for _, value := range values {
		b = be.AppendUint16(b, value)
	}
	return b
}

// length16 is 0 for a packet that offload made too long for its length field, as it is in the original.
func length16(n int) uint16 {
	if n > math.MaxUint16 {
		return 0
	}
	return uint16(n)
}

func (r *Redactor) addresses(h *packet.Header) []byte {
	return append(r.Addr(h.Src).AsSlice(), r.Addr(h.Dst).AsSlice()...)
}

func (r *Redactor) ip(h *packet.Header, body layer) layer {
	hops := uint16(h.TTL)
	if !h.Src.Is4() {
		return body.after(append(words(nil, 6<<12, h.ID, length16(body.size()), uint16(h.Proto)<<8|hops), r.addresses(h)...))
	}
	var fragment uint16
	if h.DontFragment {
		fragment = 0x4000
	}
	header := append(words(nil, 0x4500, length16(20+body.size()), h.ID, fragment, hops<<8|uint16(h.Proto), 0), r.addresses(h)...)
	be.PutUint16(header[10:], checksum(header))
	return body.after(header)
}

// transport builds what follows the IP header h, which is the packet's own or the one that it quotes.
func (r *Redactor) transport(p *packet.Packet, h *packet.Header) layer {
	var l layer
	var checksumAt int
	switch h.Proto {
	case packet.ProtoTCP:
		l, checksumAt = tcp(h), 16
	case packet.ProtoUDP:
		body := layer{cut: int(h.Payload)}
		if h.Known.Has(packet.HasDNSID) {
			body = r.dns(p, h)
		}
		return r.udp(h, body)
	case packet.ProtoICMP, packet.ProtoICMPv6:
		l, checksumAt = r.icmp(p, h), 2
	default:
		return layer{cut: max(int(h.Length)-ipHeaderLen(h.Src), 0)}
	}
	be.PutUint16(l.head[checksumAt:], r.transportChecksum(h, l))
	if h.Proto == packet.ProtoTCP && !h.Known.Has(packet.HasFlags) { // a quote that ends after the sequence number
		return layer{l.head[:8], max(int(h.Length)-ipHeaderLen(h.Src)-8, 0)}
	}
	return l
}

func tcp(h *packet.Header) layer {
	const nop, mss, timestamps, window = 1, 2, 8, 0xffff
	var options []byte
	if h.MSS != 0 {
		options = words(options, mss<<8|4, h.MSS)
	}
	if h.Known.Has(packet.HasTSval) {
		options = words(options, nop<<8|nop, timestamps<<8|10, uint16(h.TSval>>16), uint16(h.TSval), 0, 0)
	}
	for len(options) < min(int(h.Length)-int(h.Payload)-ipHeaderLen(h.Src)-20, 40) {
		options = append(options, 0, 0, 0, 0)
	}
	header := be.AppendUint32(be.AppendUint32(words(nil, h.SrcPort, h.DstPort), h.Seq), h.Ack)
	header = words(header, uint16(5+len(options)/4)<<12|uint16(h.Flags), window, 0, 0)
	return layer{append(header, options...), int(h.Payload)}
}

func (r *Redactor) udp(h *packet.Header, body layer) layer {
	l := body.after(words(nil, h.SrcPort, h.DstPort, length16(8+body.size()), 0))
	be.PutUint16(l.head[6:], r.transportChecksum(h, l))
	return l
}

// dns builds a message that ends after its question. An answer shows as cut short there, not as empty.
func (r *Redactor) dns(p *packet.Packet, h *packet.Header) layer {
	const reply, recursionDesired, classIN, maxName = 0x8000, 0x0100, 1, 253
	message := words(nil, h.DNSID, recursionDesired, 0, 0, 0, 0)
	if h.DNSReply {
		be.PutUint16(message[2:], reply|recursionDesired|uint16(p.Answer.Code))
		if !p.Answer.Empty {
			message[7] = 1
		}
	}
	if h != &p.Header || len(p.Question) == 0 {
		return layer{message, max(int(h.Payload)-len(message), 1)}
	}
	message[5] = 1
	name := r.Domain(string(p.Question))
	for label := range strings.SplitSeq(name[:min(len(name), maxName)], ".") {
		if label != "" {
			message = append(append(message, byte(len(label))), label...)
		}
	}
	l := layer{head: words(append(message, 0), p.QuestionType, classIN)}
	if h.DNSReply {
		l.cut = max(int(h.Payload)-len(l.head), 1)
	}
	return l
}

func (r *Redactor) icmp(p *packet.Packet, h *packet.Header) layer {
	header := []byte{h.ICMPType, h.ICMPCode, 0, 0}
	size := int(h.Length) - ipHeaderLen(h.Src)
	if h != &p.Header || p.Kind != packet.ICMPError || !p.Quote.Src.IsValid() {
		return layer{words(header, h.EchoID, h.EchoSeq), max(size-8, 0)}
	}
	quote := r.ip(&p.Quote, r.transport(p, &p.Quote))
	if p.QuoteInTunnel {
		// Of the quoted tunnel, only its sender is known: the error goes back to it.
		quote = r.tunnel(&packet.Tunnel{Kind: packet.IPIP, Src: h.Dst, Dst: h.Src}, 0, quote)
	}
	return layer{head: append(words(header, 0, h.MTU), quote.head...)}
}

func (r *Redactor) tunnel(t *packet.Tunnel, innerType uint16, inner layer) layer {
	const vniValid, greKey, greSequence = 0x0800, 0x2000, 0x1000
	outer := &packet.Header{Src: t.Src, Dst: t.Dst, SrcPort: t.SrcPort, DstPort: t.DstPort}
	outer.TTL, outer.Proto = defaultTTL, packet.ProtoGRE
	ethernet := inner.after(words(make([]byte, 12), innerType)) // the inner MACs are not decoded
	switch t.Kind {
	case packet.VXLAN:
		return r.udpTunnel(t, outer, ethernet.after(be.AppendUint32(words(nil, vniValid, 0), t.VNI<<8)))
	case packet.Geneve:
		return r.udpTunnel(t, outer, ethernet.after(be.AppendUint32(words(nil, 0, etherBridging), t.VNI<<8)))
	case packet.GRE:
		return r.ip(outer, inner.after(be.AppendUint32(words(nil, greKey, innerType), t.VNI)))
	case packet.ERSPAN:
		header := be.AppendUint32(words(nil, greKey|greSequence, etherERSPAN), t.VNI)
		return r.ip(outer, ethernet.after(words(header, 0, 0, 1<<12, 0, 0, 0)))
	}
	if outer.Proto = packet.ProtoIPIP; inner.head[0]>>4 == 6 {
		outer.Proto = packet.ProtoIPv6
	}
	return r.ip(outer, inner)
}

func (r *Redactor) udpTunnel(t *packet.Tunnel, outer *packet.Header, body layer) layer {
	outer.Proto = packet.ProtoUDP
	l := r.udp(outer, body)
	if t.BadChecksum { // only a whole datagram can show that
		l = layer{head: append(l.head, make([]byte, min(l.cut, math.MaxUint16))...)}
		be.PutUint16(l.head[6:], max(be.Uint16(l.head[6:])^0x5555, 1))
	}
	return r.ip(outer, l)
}

// transportChecksum is right for a payload of zeros.
func (r *Redactor) transportChecksum(h *packet.Header, l layer) uint16 {
	if h.Proto == packet.ProtoICMP {
		return checksum(l.head)
	}
	return checksum(append(words(r.addresses(h), uint16(h.Proto), uint16(l.size())), l.head...))
}

func checksum(b []byte) uint16 {
	var total uint32
	for i, octet := range b {
		total += uint32(octet) << (8 * (1 - i%2))
	}
	for total > math.MaxUint16 {
		total = total>>16 + total&math.MaxUint16
	}
	return ^uint16(total)
}
