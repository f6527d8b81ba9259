// Package describe puts the parts of a trace into words, and adds the evidence that several causes share. It finds no cause.
package describe

import (
	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// MaxListed is the number of names above which a list gives a count of the rest.
const MaxListed = 5

// List returns "a, b and c", or the first MaxListed and a count of the rest.
func List[T any](items []T) phrase.Text { return ListOf(items, MaxListed) }

// ListOf is List with another limit.
func ListOf[T any](items []T, most int) phrase.Text {
	var texts []phrase.Text
	for _, item := range items[:min(len(items), most)] {
		texts = append(texts, phrase.Value(item))
	}
	if len(items) > most {
		texts = append(texts, phrase.F("%d more", len(items)-most))
	}
	if last := len(texts) - 1; last > 0 {
		return phrase.F("%s and %s", phrase.Join(", ", texts[:last]...), texts[last])
	}
	return phrase.Join("", texts...)
}

// Count returns "1 packet" or "3 packets", and "once" for one time.
func Count[N int | int64 | uint64](n N, noun phrase.Word) phrase.Text {
	switch {
	case n == 1 && noun == "time":
		return phrase.F("once")
	case n == 1:
		return phrase.F("1 %s", noun)
	}
	return phrase.F("%d %ss", n, noun)
}

// Proto names a flow's protocol in a sentence.
func Proto(proto correlate.Proto) phrase.Word {
	return map[correlate.Proto]phrase.Word{correlate.TCP: "TCP", correlate.UDP: "UDP", correlate.ICMPEcho: "ping"}[proto]
}

// Port returns a port with its protocol, as in "53/udp".
func Port(port uint16, proto correlate.Proto) phrase.Text {
	return phrase.F("%d/%s", port, phrase.Word(proto.String()))
}

// Tunnel names a kind of tunnel.
func Tunnel(kind packet.TunnelKind) phrase.Word {
	return map[packet.TunnelKind]phrase.Word{
		packet.VXLAN: "VXLAN", packet.Geneve: "Geneve", packet.IPIP: "IP-in-IP", packet.GRE: "GRE", packet.ERSPAN: "ERSPAN",
	}[kind]
}

// Resolution names the protocol that finds the MAC of an address.
func Resolution(addr capture.Addr) phrase.Word {
	if addr.IP().Is6() {
		return "NDP"
	}
	return "ARP"
}

// ICMP says what an ICMP error means, as in "ICMP port unreachable".
func ICMP(icmp *correlate.ICMP) phrase.Text {
	unreachable := []phrase.Word{
		0: "network unreachable", 1: "host unreachable", 2: "protocol unreachable", 3: "port unreachable",
		9: "network prohibited", 10: "host prohibited", 13: "administratively prohibited",
	}
	if icmp.V6 {
		unreachable = []phrase.Word{
			0: "no route", 1: "administratively prohibited", 3: "address unreachable", 4: "port unreachable",
			5: "source refused by policy", 6: "reject route",
		}
	}
	switch code := int(icmp.Code); {
	case icmp.MTU > 0:
		return phrase.F("ICMP too big for MTU %d", icmp.MTU)
	case icmp.IsTimeExceeded():
		return phrase.F("ICMP time exceeded")
	case icmp.IsUnreachable(icmp.Code, icmp.Code) && code < len(unreachable) && unreachable[code] != "":
		return phrase.F("ICMP %s", unreachable[code])
	}
	return phrase.F("ICMP type %d code %d", icmp.Type, icmp.Code)
}

// Refusal names the RST or ICMP error that the request got.
func Refusal(t *forward.Trace) phrase.Text {
	if icmp := t.Rejection(); icmp != nil {
		return ICMP(icmp)
	}
	return phrase.F("a TCP reset")
}

// Flow names a trace's flow, as in "TCP from 10.0.0.1 to 10.0.0.2:80".
func Flow(t *forward.Trace) phrase.Text {
	return phrase.F("%s from %s to %s", Proto(t.Proto), t.Src.Addr, t.Dst)
}

// Role says which of the flow's packets a visit is of.
func Role(v *forward.Visit) phrase.Word {
	switch {
	case v.Segment > 0:
		return "the data"
	case v.IsReply:
		return "the reply"
	}
	return "the request"
}

// Packet names the packet of a visit.
func Packet(v *forward.Visit) phrase.Text {
	switch src, dst := v.Wire(); {
	case v.Trace.Carries != nil && !v.IsOuter():
		return CarrierPacket(v)
	case v.IsOuter() && dst.Port != 0:
		return phrase.F("the %s packet from %s to %s port %d/udp", Tunnel(v.Tunnel.Kind), src.Addr, dst.Addr, dst.Port)
	case v.IsOuter():
		return phrase.F("the %s packet from %s to %s", Tunnel(v.Tunnel.Kind), src.Addr, dst.Addr)
	case v.IsLookup:
		return phrase.F("the %s question from %s for %s", Resolution(dst.Addr), src.Addr, dst.Addr)
	case v.IsReply:
		return phrase.F("%s from %s to %s", Role(v), src, dst.Addr)
	case src.Addr == 0 || src.Addr.IP().IsUnspecified():
		return phrase.F("%s to %s", Proto(v.Proto), dst)
	case v.Segment > 0:
		return phrase.F("the data from %s to %s", src.Addr, dst)
	default:
		return phrase.F("%s from %s to %s", Proto(v.Proto), src.Addr, dst)
	}
}

// Place names where a packet was seen.
func Place(at *capture.Point) phrase.Text {
	if ns := at.Namespace; ns != nil {
		return phrase.F("%s in %s %s", at.Iface, phrase.Word(ns.Kind), ns.Name)
	}
	if at.Iface == "" || at.Iface == "any" {
		return phrase.Value(at.Host.Name)
	}
	return phrase.F("%s's %s", at.Host.Name, at.Iface)
}

// Passage returns " on its way from eth0 to cni0", or as much of that as is known.
func Passage(in, out string) phrase.Text {
	switch {
	case in != "" && out != "":
		return phrase.F(" on its way from %s to %s", in, out)
	case in != "":
		return phrase.F(" on its way in by %s", in)
	case out != "":
		return phrase.F(" on its way out by %s", out)
	}
	return phrase.Text{}
}
