package live

import (
	"slices"

	"golang.org/x/net/bpf"

	"synpath/capture/packet"
	"synpath/capture/stream"
)

const (
	// SnapLen holds the headers of a tunnelled IPv6 packet and the longest DNS question.
	SnapLen = 512
	// segmentSnapLen is enough for a tunnelled TCP header.
	segmentSnapLen = 256
	// plainSegmentSnapLen is enough outside a tunnel, for the longest IP and TCP headers.
	plainSegmentSnapLen = 120

	etherIPv4     = 0x0800
	etherARP      = 0x0806
	etherBridging = 0x6558
	etherVLAN     = 0x8100
	etherIPv6     = 0x86dd
)

// rareEtherTypes carry IP behind a header of their own: VLAN tags, MPLS, PPPoE and ERSPAN.
var rareEtherTypes = []uint32{etherVLAN, 0x88a8, 0x9100, 0x8847, 0x8848, 0x8864, 0x88be, 0x22eb}

// wholeProtocols pass unread: ICMP, and the extension headers hop-by-hop, routing, fragment, authentication and destination.
var wholeProtocols = []uint32{packet.ProtoICMP, packet.ProtoICMPv6, 0, 43, 44, 51, 60}

// kernelFilter returns a program for packets that start at their network header, with the EtherType in register A.
// It passes all that a PacketFilter might keep: the PacketFilter decides on what is too rare to parse here. Register X holds the
// offset of the header being read.
func kernelFilter(plan *stream.Plan) []bpf.Instruction {
	const levels = 3 // a packet, and two tunnels around it
	a := assembler{labels: map[label]int{}}
	a.emit(bpf.LoadConstant{Dst: bpf.RegX})
	for a.level = range levels {
		a.network()
		a.transport(plan)
		a.udp(plan)
		a.tunnels()
	}
	a.level = levels
	a.mark("network", "ip", "keep")
	a.emit(bpf.RetConstant{Val: SnapLen})
	a.mark("datagram")
	if !plan.Follow {
		a.emit(bpf.RetConstant{})
	}
	a.mark("segment")
	if !plan.HandshakeOnly {
		a.emit(bpf.RetConstant{Val: segmentSnapLen})
	}
	a.mark("drop")
	a.emit(bpf.RetConstant{})
	return a.link()
}

func (a *assembler) network() {
	const fragmentOffset = 0x1fff
	a.mark("network")
	a.ifAny("ip", etherIPv4, etherIPv6)
	a.ifAny("keep", etherARP)
	a.ifAny("keep", rareEtherTypes...)
	a.jump("drop")

	a.mark("ip")
	a.emit(load(0, 1), alu(bpf.ALUOpShiftRight, 4))
	a.ifAny("ipv6", 6)
	a.emit(load(6, 2))
	a.ifBits("drop", fragmentOffset)
	a.emit(load(9, 1), save, load(0, 1), alu(bpf.ALUOpAnd, 15), alu(bpf.ALUOpShiftLeft, 2))
	a.jump("transport")
	a.mark("ipv6")
	a.emit(load(6, 1), save, bpf.LoadConstant{Val: 40})
}

// transport starts with the IP header's length in A, and its protocol saved.
func (a *assembler) transport(plan *stream.Plan) {
	a.mark("transport")
	a.advance()
	a.ifAny("tcp", packet.ProtoTCP)
	a.ifAny("udp", packet.ProtoUDP)
	a.ifAny("keep", wholeProtocols...)
	a.ifAny("inner ip", packet.ProtoIPIP, packet.ProtoIPv6)
	a.ifAny("gre", packet.ProtoGRE)
	a.jump("drop")

	a.mark("tcp")
	a.emit(load(13, 1))
	a.ifBits("keep", uint32(packet.SYN|packet.RST))
	if a.level == 0 && !plan.HandshakeOnly {
		a.emit(bpf.RetConstant{Val: plainSegmentSnapLen})
	}
	a.jump("segment")
}

func (a *assembler) udp(plan *stream.Plan) {
	wanted := wantedUDPPorts(plan)
	a.mark("udp")
	a.emit(load(0, 2))
	a.ifAny("keep", packet.DNSPort)
	a.emit(load(2, 2))
	a.ifAny("vxlan", widen(slices.Concat(packet.VXLANPorts, plan.VXLANPorts))...)
	a.ifAny("geneve", packet.GenevePort)
	a.ifAny("keep", wanted...)
	a.emit(load(0, 2))
	a.ifAny("keep", wanted...)
	a.jump("datagram")
}

func (a *assembler) tunnels() {
	const greOptions, greKeyAlone = 0xb0, 0x20
	a.mark("vxlan")
	a.emit(bpf.LoadConstant{Val: etherBridging}, save, bpf.LoadConstant{Val: 16})
	a.jump("payload")

	a.mark("geneve")
	a.emit(load(10, 2), save, load(8, 1), alu(bpf.ALUOpAnd, 0x3f), alu(bpf.ALUOpShiftLeft, 2), alu(bpf.ALUOpAdd, 16))
	a.jump("payload")

	a.mark("gre")
	a.emit(load(2, 2), save, load(0, 1), alu(bpf.ALUOpAnd, greOptions))
	a.ifBits("keep", greOptions&^greKeyAlone)
	a.emit(alu(bpf.ALUOpShiftRight, 3), alu(bpf.ALUOpAdd, 4)) // the key's bit becomes its length

	a.mark("payload")
	a.advance()
	a.ifAny("ethernet", etherBridging)
	a.jump("inner network")
	a.mark("ethernet")
	a.emit(load(12, 2), save, bpf.LoadConstant{Val: 14})
	a.advance()
	a.jump("inner network")
}

func wantedUDPPorts(plan *stream.Plan) []uint32 {
	return append(widen(slices.Concat(plan.UDPPorts, packet.BackendDNSPorts)), packet.DNSPort)
}

func widen(ports []uint16) (values []uint32) {
	for _, port := range ports {
		values = append(values, uint32(port))
	}
	return values
}
