// Package live takes packets from a running host: the kernel's ring and filter, and the choice of what to keep.
package live

import (
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/net/bpf"

	"synpath/capture/packet"
	"synpath/capture/stream"
)

// PacketFilter decides which packets are kept, whatever their source, and cuts their payload off.
type PacketFilter struct {
	plan       *stream.Plan
	decoder    packet.Decoder
	userFilter *bpf.VM
	hosts      map[netip.Addr]bool
	ranges     []netip.Prefix
	logins     [256][]stream.Login // by the low byte of the two ports' sum
	thinner    thinner
}

// NewPacketFilter returns the PacketFilter for a plan.
func NewPacketFilter(plan *stream.Plan, start *stream.Start) (*PacketFilter, error) {
	s := &PacketFilter{plan: plan, hosts: map[netip.Addr]bool{}}
	s.decoder.ExtraVXLANPorts, s.thinner.onlyNew = plan.VXLANPorts, plan.Follow
	for _, prefix := range start.Ranges {
		if prefix.IsSingleIP() {
			s.hosts[prefix.Addr()] = true
		} else {
			s.ranges = append(s.ranges, prefix)
		}
	}
	for _, login := range start.Logins {
		slot := uint8(login.Client.Port() + login.Server.Port())
		s.logins[slot] = append(s.logins[slot], login)
	}
	if len(plan.Filter) == 0 {
		return s, nil
	}
	program, ok := bpf.Disassemble(plan.Filter)
	if !ok {
		return nil, errors.New("the filter holds an unknown instruction")
	}
	var err error
	s.userFilter, err = bpf.NewVM(program)
	return s, err
}

// Keep returns nil for a packet that is not wanted. Otherwise it cuts p down to its headers, and returns them decoded.
func (s *PacketFilter) Keep(p *stream.Packet) *packet.Packet {
	decoded := s.decoder.Decode(packet.LinkCooked2, p.Data, p.WireLen)
	selected := decoded.Kind != packet.Other && s.inRange(decoded) && !s.isLogin(decoded) && s.passesFilter(p.Data)
	if !selected || !s.wanted(decoded, p.Time) {
		return nil
	}
	if p.Data = p.Data[:decoded.HeaderLen]; decoded.Kind == packet.DNS {
		p.Data = p.Data[:decoded.HeaderLen+decoded.AnswersLen]
	}
	return decoded
}

func (s *PacketFilter) wanted(p *packet.Packet, time int64) bool {
	switch {
	case p.Kind == packet.TCP && !s.plan.HandshakeOnly:
		return s.thinner.keepSegment(p, time)
	case p.Kind == packet.TCP:
		return p.Flags&(packet.SYN|packet.RST) != 0
	case p.Kind == packet.UDP && s.plan.Follow:
		return s.thinner.keepDatagram(p)
	case p.Kind == packet.UDP:
		return slices.Contains(s.plan.UDPPorts, p.DstPort) || slices.Contains(s.plan.UDPPorts, p.SrcPort)
	}
	return true
}

func (s *PacketFilter) passesFilter(frame []byte) bool {
	if s.userFilter == nil {
		return true
	}
	size, _ := s.userFilter.Run(frame) // a program that fails passes nothing, as in the kernel
	return size > 0
}

func (s *PacketFilter) inRange(p *packet.Packet) bool {
	if len(s.hosts)+len(s.ranges) == 0 || s.covers(p.Src) || s.covers(p.Dst) {
		return true
	}
	return p.Kind == packet.Neighbour && s.covers(p.Neighbour.Target)
}

func (s *PacketFilter) covers(addr netip.Addr) bool {
	return slices.ContainsFunc(s.ranges, func(r netip.Prefix) bool { return r.Contains(addr) }) || s.hosts[addr]
}

// isLogin asks for only one of the addresses to match, since a NAT may stand between this host and the server.
func (s *PacketFilter) isLogin(p *packet.Packet) bool {
	if p.Kind != packet.TCP {
		return false
	}
	for _, login := range s.logins[uint8(p.SrcPort+p.DstPort)] {
		if portPair(p.SrcPort, p.DstPort) != portPair(login.Client.Port(), login.Server.Port()) {
			continue
		}
		client, server := login.Client.Addr(), login.Server.Addr()
		if p.Src == client || p.Src == server || p.Dst == client || p.Dst == server {
			return true
		}
	}
	return false
}

func portPair(a, b uint16) uint32 { return uint32(min(a, b))<<16 | uint32(max(a, b)) }
