//go:build linux

package snapshot

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"synpath/capture/host"
	"synpath/capture/netns"
	"synpath/capture/packet"
)

// Package netlink keeps a whole conntrack table in memory, and leaves out an entry's status and a ping's id. So entries
// are decoded here. These are the attributes and status bits that it has no names for.
const (
	ctaICMPID   = 4
	ctaICMPv6ID = 7

	statusSeenReply = 0x2
	statusNAT       = 0x30
)

// conntrackAccess says how the conntrack table can be read without loading a module.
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
	if hasModule("nf_conntrack_netlink") {
		return byNetlink
	}
	return byProcFile
}

// each visits every entry of the table.
func (a conntrackAccess) each(ctx context.Context, visit func(*host.Connection)) error {
	var entry host.Connection
	switch a {
	case byNetlink:
		const getEntries = unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_GET
		return dump(unix.NETLINK_NETFILTER, getEntries, &nl.Nfgenmsg{}, func(message []byte) {
			entry = decodeConnection(message)
			visit(&entry)
		})
	case byProcFile:
		err := scanLines(ctx, netns.ProcNet("nf_conntrack"), func(line string) (ok bool) {
			if entry, ok = host.ParseConnection(line); ok {
				visit(&entry)
			}
			return true
		})
		if errors.Is(err, os.ErrNotExist) {
			return errors.New("the module nf_conntrack_netlink is not loaded (modprobe nf_conntrack_netlink loads it)")
		}
		return err
	default:
		return nil
	}
}

func decodeConnection(message []byte) (entry host.Connection) {
	for kind, v := range attribute(message[nl.SizeofNfgenmsg:]).all() {
		switch kind {
		case nl.CTA_TUPLE_ORIG:
			entry.Proto, entry.Original = decodeTuple(v, false)
		case nl.CTA_TUPLE_REPLY:
			_, entry.Reply = decodeTuple(v, true)
		case nl.CTA_STATUS:
			entry.Unreplied = v.beUint32()&statusSeenReply == 0
		case nl.CTA_MARK:
			entry.Mark = v.beUint32()
		case nl.CTA_ZONE:
			entry.Zone = v.beUint16()
		case nl.CTA_PROTOINFO:
			state := v.get(nl.CTA_PROTOINFO_TCP).get(nl.CTA_PROTOINFO_TCP_STATE)
			if state != nil && int(state.uint8()) < len(host.TCPStates) {
				entry.State = host.TCPStates[state.uint8()]
			}
		}
	}
	return entry
}

func decodeTuple(tuple attribute, reply bool) (proto uint8, _ host.Tuple) {
	var src, dst netip.Addr
	var srcPort, dstPort uint16
	for kind, v := range tuple.get(nl.CTA_TUPLE_IP).all() {
		if kind == nl.CTA_IP_V4_SRC || kind == nl.CTA_IP_V6_SRC {
			src = v.addr()
		} else {
			dst = v.addr()
		}
	}
	for kind, v := range tuple.get(nl.CTA_TUPLE_PROTO).all() {
		switch isID := kind == ctaICMPID || kind == ctaICMPv6ID; {
		case kind == nl.CTA_PROTO_NUM:
			proto = v.uint8()
		case kind == nl.CTA_PROTO_SRC_PORT, isID && !reply:
			srcPort = v.beUint16()
		case kind == nl.CTA_PROTO_DST_PORT, isID:
			dstPort = v.beUint16()
		}
	}
	return proto, host.Tuple{Src: netip.AddrPortFrom(src, srcPort), Dst: netip.AddrPortFrom(dst, dstPort)}
}

var protocolNames = map[uint32]string{
	packet.ProtoICMP: "icmp", packet.ProtoTCP: "tcp", packet.ProtoUDP: "udp", packet.ProtoICMPv6: "icmpv6",
}

// appendConnection writes a line as conntrack -L does, without the timeout and the types of ICMP.
func appendConnection(b []byte, entry *host.Connection) []byte {
	b = fmt.Appendf(b, "%-8s %d ", nameOrNumber(uint32(entry.Proto), protocolNames), entry.Proto)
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
