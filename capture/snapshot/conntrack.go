package snapshot

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"synpath/capture/host"
	"synpath/capture/packet"
)

// Conntrack's request, attributes and status bits.
const (
	getConnection = 1<<8 | 1

	ctaTupleOriginal = 1
	ctaTupleReply    = 2
	ctaStatus        = 3
	ctaProtoInfo     = 4
	ctaMark          = 8
	ctaZone          = 18

	ctaTupleIP    = 1
	ctaTupleProto = 2

	ctaIPv4Src = 1 // each source is followed by its destination
	ctaIPv6Src = 3

	ctaProtoNumber = 1
	ctaSrcPort     = 2
	ctaDstPort     = 3
	ctaICMPID      = 4
	ctaICMPv6ID    = 7

	statusSeenReply = 0x2
	statusNAT       = 0x30
)

// conntrackAccess is the way to the table that loads no module.
type conntrackAccess uint8

const (
	notTracking conntrackAccess = iota
	byNetlink
	byProcFile
)

func findConntrack() conntrackAccess {
	if _, err := os.Stat("/proc/sys/net/netfilter/nf_conntrack_count"); err != nil {
		return notTracking
	}
	if loadsNothing("nf_conntrack_netlink") {
		return byNetlink
	}
	return byProcFile
}

// each visits every entry of the table.
func (a conntrackAccess) each(ctx context.Context, visit func(*host.Connection)) error {
	var entry host.Connection
	switch a {
	case byNetlink:
		return request{netlinkNetfilter, getConnection, flagDump, make([]byte, netfilterHeaderLen)}.do(ctx, func(body []byte) {
			entry = decodeConnection(body)
			visit(&entry)
		})
	case byProcFile:
		err := scanLines(ctx, "/proc/net/nf_conntrack", func(line string) (ok bool) {
			if entry, ok = host.ParseConnection(line); ok {
				visit(&entry)
			}
			return true
		})
		if errors.Is(err, os.ErrNotExist) {
			return errors.New("the module nf_conntrack_netlink is not loaded, and synpath loads none (modprobe nf_conntrack_netlink)")
		}
		return err
	default:
		return nil
	}
}

func decodeConnection(body []byte) (entry host.Connection) {
	for kind, v := range value(after(body, netfilterHeaderLen)).all() {
		switch kind {
		case ctaTupleOriginal:
			entry.Proto, entry.Original = decodeTuple(v, false)
		case ctaTupleReply:
			_, entry.Reply = decodeTuple(v, true)
		case ctaStatus:
			entry.Unreplied = v.beUint32()&statusSeenReply == 0
		case ctaMark:
			entry.Mark = v.beUint32()
		case ctaZone:
			entry.Zone = v.beUint16()
		case ctaProtoInfo:
			const tcp, tcpState = 1, 1
			if state := v.get(tcp).get(tcpState); state != nil && int(state.uint8()) < len(host.TCPStates) {
				entry.State = host.TCPStates[state.uint8()]
			}
		}
	}
	return entry
}

func decodeTuple(tuple value, reply bool) (proto uint8, _ host.Tuple) {
	var src, dst netip.Addr
	var srcPort, dstPort uint16
	for kind, v := range tuple.get(ctaTupleIP).all() {
		if kind == ctaIPv4Src || kind == ctaIPv6Src {
			src = v.addr()
		} else {
			dst = v.addr()
		}
	}
	for kind, v := range tuple.get(ctaTupleProto).all() {
		switch isID := kind == ctaICMPID || kind == ctaICMPv6ID; {
		case kind == ctaProtoNumber:
			proto = v.uint8()
		case kind == ctaSrcPort, isID && !reply:
			srcPort = v.beUint16()
		case kind == ctaDstPort, isID:
			dstPort = v.beUint16()
		}
	}
	return proto, host.Tuple{Src: netip.AddrPortFrom(src, srcPort), Dst: netip.AddrPortFrom(dst, dstPort)}
}

// appendConnection writes a line as conntrack -L does, less the timeout and the types of ICMP.
func appendConnection(b []byte, entry *host.Connection) []byte {
	names := map[uint32]string{packet.ProtoICMP: "icmp", packet.ProtoTCP: "tcp", packet.ProtoUDP: "udp", packet.ProtoICMPv6: "icmpv6"}
	b = fmt.Appendf(b, "%-8s %d ", named(uint32(entry.Proto), names), entry.Proto)
	if entry.State != "" {
		b = append(append(b, entry.State...), ' ')
	}
	b = appendTuple(b, entry.Proto, entry.Original)
	if entry.Unreplied {
		b = append(b, "[UNREPLIED] "...)
	}
	b = appendTuple(b, entry.Proto, entry.Reply)
	if entry.Zone != 0 {
		b = fmt.Appendf(b, "zone=%d ", entry.Zone)
	}
	return fmt.Appendf(b, "mark=%d\n", entry.Mark)
}

func appendTuple(b []byte, proto uint8, t host.Tuple) []byte {
	b = fmt.Appendf(b, "src=%s dst=%s ", t.Src.Addr(), t.Dst.Addr())
	if proto == packet.ProtoICMP || proto == packet.ProtoICMPv6 {
		return fmt.Appendf(b, "id=%d ", t.Src.Port()|t.Dst.Port())
	}
	return fmt.Appendf(b, "sport=%d dport=%d ", t.Src.Port(), t.Dst.Port())
}
