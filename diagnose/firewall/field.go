package firewall

import (
	"net/netip"

	"synpath/capture/host"
	"synpath/capture/packet"
)

func srcAddr(_ *walker, s *packetState) fieldValue  { return addrField(s.src.Addr()) }
func dstAddr(_ *walker, s *packetState) fieldValue  { return addrField(s.dst.Addr()) }
func srcPort(_ *walker, s *packetState) fieldValue  { return nonZero(s.src.Port()) }
func dstPort(_ *walker, s *packetState) fieldValue  { return nonZero(s.dst.Port()) }
func ttl(_ *walker, s *packetState) fieldValue      { return nonZero(s.ttl) }
func skbMark(_ *walker, s *packetState) fieldValue  { return s.mark.fieldValue() }
func protocol(w *walker, _ *packetState) fieldValue { return nonZero(w.Proto) }
func ipLength(w *walker, _ *packetState) fieldValue { return nonZero(w.Length) }
func tcpFlags(w *walker, _ *packetState) fieldValue { return nonZero(uint8(w.TCPFlags)) }
func unknownField(*walker, *packetState) fieldValue { return unknown }

func isIPv4(w *walker, _ *packetState) truth { return truthOf(!w.v6) }
func isIPv6(w *walker, _ *packetState) truth { return truthOf(w.v6) }

func isProto(proto uint8) matcher {
	return func(w *walker, _ *packetState) truth {
		if w.Proto == 0 {
			return maybe
		}
		return truthOf(w.Proto == proto)
	}
}

func byVersion(v4, v6 uint64) field {
	return func(w *walker, _ *packetState) fieldValue {
		if w.v6 {
			return number(v6)
		}
		return number(v4)
	}
}

// icmpTypeAndCode has the type in its high byte.
func icmpTypeAndCode(w *walker, _ *packetState) fieldValue {
	if !w.HasICMP {
		return unknown
	}
	return number(uint16(w.ICMPType)<<8 | uint16(w.ICMPCode))
}

func icmpType(w *walker, s *packetState) fieldValue { return icmpTypeAndCode(w, s).shift(-8) }
func icmpCode(w *walker, s *packetState) fieldValue {
	return icmpTypeAndCode(w, s).and(number(uint8(0xff)))
}

func macValue(mac packet.MAC) (n uint64) {
	for _, b := range mac {
		n = n<<8 | uint64(b)
	}
	return n
}

// srcMAC is unknown in a frame that this host has made.
func srcMAC(w *walker, s *packetState) fieldValue {
	if w.Entry == Sent || (!s.bridged && s.out != noIface && (w.atPort || w.hook == Egress)) {
		return unknown
	}
	return nonZero(macValue(w.SrcMAC))
}

// The link-layer packet types.
const (
	toHost = iota
	toBroadcast
	toMulticast
	toOtherHost
)

func packetType(w *walker, s *packetState) fieldValue {
	t := w.addrType(s.dst.Addr(), "")
	if w.Entry != Received || w.atPort || (t != Unicast && t != Local) {
		return unknown
	}
	return number(uint8(toHost))
}

func nameField(name string) fieldValue {
	switch name {
	case "":
		return unknown
	case noIface:
		return fieldValue{}
	}
	return fieldValue{value: value{name: name}}
}

func inName(w *walker, s *packetState) fieldValue  { return nameField(w.inIface(s)) }
func outName(w *walker, s *packetState) fieldValue { return nameField(w.outIface(s)) }

// The bits of nftables' "ct state", and two that iptables adds.
const (
	stateInvalid     = 0x01
	stateEstablished = 0x02
	stateRelated     = 0x04
	stateNew         = 0x08
	stateUntracked   = 0x40
	stateSNAT        = 0x100
	stateDNAT        = 0x200
)

// The bits of a connection's status.
const (
	statusExpected  = 0x01
	statusSeenReply = 0x02
	statusAssured   = 0x04
	statusConfirmed = 0x08
	statusSNAT      = 0x10
	statusDNAT      = 0x20
	statusDying     = 0x200
)

// hasConn reports whether conntrack has attached a connection to the packet. A bridge may have a conntrack of its own.
func hasConn(w *walker, s *packetState) truth {
	if w.atPort && s.tracking == notTrackedYet {
		return maybe
	}
	return truthOf(s.tracking == tracked && s.conn != Invalid)
}

func connState(w *walker, s *packetState) fieldValue {
	switch has := hasConn(w, s); {
	case has == maybe:
		return unknown
	case s.tracking == untracked:
		return number(uint8(stateUntracked))
	case has == no:
		return number(uint8(stateInvalid))
	}
	return number([...]uint8{New: stateNew, Established: stateEstablished, Related: stateRelated}[s.conn])
}

func connStateWithNAT(w *walker, s *packetState) fieldValue {
	if hasConn(w, s) != yes {
		return connState(w, s)
	}
	return connState(w, s).or(flag(stateSNAT, s.snat)).or(flag(stateDNAT, s.dnat))
}

func connStatus(w *walker, s *packetState) fieldValue {
	status := flag(statusSNAT, s.snat).or(flag(statusDNAT, s.dnat))
	switch s.conn {
	case Established:
		return status.or(number(uint8(statusConfirmed))).or(flag(statusExpected|statusSeenReply|statusAssured, maybe))
	case Related:
		return status.or(flag(statusExpected|statusSeenReply|statusAssured|statusConfirmed, maybe))
	}
	return status.or(flag(statusConfirmed, truthOf(w.Entry == Sent && s.in != noIface)))
}

func connMark(_ *walker, s *packetState) fieldValue { return s.connMark.fieldValue() }

func connDirection(w *walker, _ *packetState) fieldValue { return flag(1, truthOf(w.Conn.IsReply)) }

// tupleEnd reads the source or destination of a connection's original or reply tuple.
func tupleEnd(reply, dst bool) func(*walker, *packetState) netip.AddrPort {
	return func(w *walker, s *packetState) netip.AddrPort {
		original, back := w.Conn.Original, w.Conn.Reply
		if s.conn == New {
			original, back = host.Tuple{Src: w.Src, Dst: w.Dst}, host.Tuple{Src: s.dst, Dst: s.src}
		}
		if reply {
			original = back
		}
		if dst {
			return original.Dst
		}
		return original.Src
	}
}

func tupleAddr(reply, dst bool) field {
	end := tupleEnd(reply, dst)
	return func(w *walker, s *packetState) fieldValue { return addrField(end(w, s).Addr()) }
}

func tuplePort(reply, dst bool) field {
	end := tupleEnd(reply, dst)
	return func(w *walker, s *packetState) fieldValue { return nonZero(end(w, s).Port()) }
}
