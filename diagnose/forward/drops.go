package forward

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// NetfilterDrop is the kernel's reason for a drop by a rule or by conntrack.
const NetfilterDrop = "NETFILTER_DROP"

// dropReasons and routingDropReasons list the reasons that the kernel gives for each end.
var (
	dropReasons = map[EndKind][]string{
		Filtered: {NetfilterDrop}, FilteredBySome: {NetfilterDrop}, NoNeighbour: {"NEIGH_FAILED", "NEIGH_QUEUEFULL"},
		NoListener: {"NO_SOCKET"}, BadChecksum: {"UDP_CSUM", "SKB_CSUM"}, TooLarge: {"PKT_TOO_BIG"},
	}
	routingDropReasons = map[routing.Verdict][]string{
		routing.RPFilter: {"IP_RPFILTER"}, routing.Martian: {"IP_RPFILTER", "IP_LOCAL_SOURCE", "IP_INVALID_SOURCE"},
		routing.ForwardingOff: {"IP_INADDRERRORS"},
	}
)

// KernelAgrees reports whether the kernel recorded the drop, with a reason that fits the end.
func (e *End) KernelAgrees() bool {
	reasons := dropReasons[e.Kind]
	if e.HasNoRoute() {
		reasons = []string{"IP_INNOROUTES", "IP_OUTNOROUTES"}
	} else if e.Kind == Unrouted {
		reasons = routingDropReasons[e.Route.Verdict]
	}
	return e.Visit != nil && slices.Contains(reasons, e.Visit.DropReason())
}

// DropReason returns the reason that the kernel gave for dropping the packet here, or "".
func (v *Visit) DropReason() string {
	if drop := v.Drop(); drop != nil {
		return drop.Reason
	}
	return ""
}

// Drop returns the kernel's record of dropping the packet here, or nil.
func (v *Visit) Drop() *host.Drop { return v.findDrop(true) }

// DropFunction returns the kernel function that dropped the packet here, or "". That may be known where no reason is.
func (v *Visit) DropFunction() string {
	if drop := cmp.Or(v.findDrop(true), v.findDrop(false)); drop != nil {
		return drop.Function
	}
	return ""
}

func (v *Visit) findDrop(withReason bool) *host.Drop {
	if v.State == nil || len(v.State.Drops) == 0 || v.predicted() || v.IsLookup {
		return nil
	}
	clients := []netip.AddrPort{v.Src.AddrPort()}
	if v.IsReply {
		clients = []netip.AddrPort{v.Dst.AddrPort(), v.Conn().Original.Src}
	} else if src, _ := v.Final(); src != v.Src { // It may be dropped after SNAT.
		clients = append(clients, src.AddrPort())
	}
	for _, client := range clients {
		if v.Proto == correlate.ICMPEcho && v.Trace.Path != nil {
			client = netip.AddrPortFrom(client.Addr(), uint16(v.Trace.Path.ID))
		}
		for _, drop := range v.Drops(client) {
			sameDirection, hasReason := (drop.Dst == client) == v.IsReply, drop.Reason != host.NoReason
			if sameDirection && hasReason == withReason && v.isPacketOf(drop) && !v.isCopy(drop) {
				return drop
			}
		}
	}
	return nil
}

// isCopy reports whether the host discarded only its own copy of a frame that went on to another machine. A promiscuous
// bridge gives it such a copy, and so does a bridge that floods the frame.
func (v *Visit) isCopy(drop *host.Drop) bool {
	return drop.Reason == "OTHERHOST" && (v.Entry == firewall.Bridged || v.Left != nil)
}

func (v *Visit) isPacketOf(drop *host.Drop) bool {
	sameProto := drop.Proto == uint8(v.Proto) || v.Proto == correlate.ICMPEcho && drop.Proto == packet.ProtoICMPv6
	isHandshake := drop.Proto != packet.ProtoTCP || drop.Flags&packet.SYN != 0
	return sameProto && isHandshake == (v.Segment == 0) && (drop.Outer.Kind != "") == v.IsOuter()
}
