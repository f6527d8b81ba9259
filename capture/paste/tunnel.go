package paste

import (
	"net/netip"
	"strings"

	"synpath/capture/packet"
)

const maxTunnelDepth = 8

// vxlan reads on from "VXLAN", or from "OTV", which is what tcpdump calls VXLAN on flannel's port.
func (p *parser) vxlan(h *packet.Header) parseResult {
	p.isToolOutput = true
	if !p.find("vni") && !p.find("instance") {
		return p.emptyTunnel()
	}
	vni, _ := p.number()
	if p.skipRemark(); !p.nextLine() {
		return p.emptyTunnel()
	}
	return p.tunnelled(h, packet.VXLAN, vni)
}

func (p *parser) geneve(h *packet.Header) parseResult {
	p.isToolOutput = true
	if !p.find("vni") {
		return p.emptyTunnel()
	}
	vni, _ := p.hex()
	if p.skip(", "); p.take("proto") && !p.find(")") {
		return p.emptyTunnel()
	}
	if p.skip(", "); p.take("options") && !p.find("]") || !p.enterInnerPacket(h) {
		return p.emptyTunnel()
	}
	return p.tunnelled(h, packet.Geneve, vni)
}

func (p *parser) gre(h *packet.Header) parseResult {
	p.isToolOutput = true
	fields, rest, ended := strings.Cut(p.rest, "length")
	if p.rest = rest; !ended {
		return tooShort
	}
	var key uint32
	if c := (cursor{fields}); c.find("key=") {
		key, _ = c.hex()
	}
	if p.number(); !p.enterInnerPacket(h) || strings.HasPrefix(p.rest, "gre-proto") {
		p.Kind = packet.Other
		return partial
	}
	return p.tunnelled(h, packet.GRE, key)
}

// enterInnerPacket moves to a tunnel's inner packet, which follows a colon or, with -v, a line break.
func (p *parser) enterInnerPacket(outer *packet.Header) bool {
	if p.take(":") {
		p.skipSpaces()
		return p.rest != ""
	}
	if !outer.Known.Has(packet.HasTTL) {
		return false
	}
	p.skipRemark()
	return p.nextLine()
}

// emptyTunnel keeps the outer datagram of a packet whose inner line is missing, as after grep.
func (p *parser) emptyTunnel() parseResult {
	if !p.quoting {
		p.Kind, p.form = packet.UDP, missingInnerLine
	}
	return partial
}

func (p *parser) tunnelled(outer *packet.Header, kind packet.TunnelKind, vni uint32) parseResult {
	outermost := p.depth == 0 && !p.quoting
	if outermost {
		p.Tunnel = packet.Tunnel{
			Kind: kind, Src: outer.Src, Dst: outer.Dst, SrcPort: outer.SrcPort, DstPort: outer.DstPort,
			VNI: vni, Length: outer.Length,
		}
	}
	if p.depth++; p.depth > maxTunnelDepth {
		return invalid
	}
	outerSum, outerWrong := p.sum.stored, p.sum.wrong
	p.QuoteInTunnel, p.sum, p.isToolOutput = p.quoting, checksum{}, true
	result := p.frame()
	if outermost && outerWrong {
		p.Tunnel.BadChecksum = p.isBadChecksum(uint16(outerSum))
	}
	return result
}

// checksum is tcpdump's verdict on the last transport checksum that it printed.
type checksum struct {
	stored uint32
	wrong  bool
}

// checksumRemark reads what -vv says of a UDP or ICMPv6 checksum. It returns false if the remark has no end.
func (p *parser) checksumRemark() bool {
	if ahead := p.cursor; !ahead.take("[") || ahead.take("|") {
		p.skipSpaces()
		return true
	}
	if p.take("[bad udp cksum") {
		// Old versions print only a difference, with no 0x, from which offload cannot be told.
		p.sum.stored, p.sum.wrong = p.hex()
	}
	ended := p.find("]")
	p.skipSpaces()
	return ended
}

// isBadChecksum reports whether an outer checksum that tcpdump calls bad is so for another reason than offload. That leaves
// just the pseudo-header's sum in the outer checksum or in the inner one.
func (p *parser) isBadChecksum(outerSum uint16) bool {
	outer, outerKnown := offloadSum(p.Tunnel.Src, p.Tunnel.Dst, packet.ProtoUDP, p.Tunnel.Length)
	inner, innerKnown := offloadSum(p.Src, p.Dst, p.Proto, p.Length)
	switch {
	case p.sum.wrong && (!innerKnown || inner == uint16(p.sum.stored)):
		return false
	case outerKnown:
		return outerSum != outer
	}
	// Names hide the sum. But 0xffff is what a NAT leaves of an absent checksum, and offload's only once in 65535.
	return outerSum == 0xffff
}

func offloadSum(src, dst netip.Addr, proto uint8, ipLength uint32) (sum uint16, known bool) {
	headerLen := uint32(ipv4HeaderLen)
	if src.Is6() {
		headerLen = ipv6HeaderLen
	}
	if !src.IsValid() || !dst.IsValid() || src.Zone() != "" || dst.Zone() != "" || ipLength <= headerLen {
		return 0, false
	}
	return packet.PseudoChecksum(src, dst, proto, int(ipLength-headerLen)), true
}
