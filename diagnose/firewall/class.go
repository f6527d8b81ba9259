package firewall

import (
	"net/netip"
	"strconv"
	"strings"

	"synpath/capture/packet"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// Class is the packets that a fix is for, with their addresses as the rule meets them. A zero field is any.
type Class struct {
	Src, Dst         netip.Prefix
	Proto            uint8
	SrcPort, DstPort uint16
	ICMPType         uint8
	In, Out          string
	// Established limits it to connections that are under way, as suits a class of replies.
	Established bool
	// Translated limits it to connections whose destination a DNAT has changed.
	Translated bool
}

// Class returns the narrowest class that covers later connections like the packet's: its two addresses, protocol and
// the server's port.
func (e Event) Class() Class {
	p := e.Packet
	c := Class{Src: netfacts.Single(p.Src.Addr()), Dst: netfacts.Single(p.Dst.Addr()), Proto: p.Proto}
	if p.IsReply {
		c.SrcPort = p.Src.Port()
	} else {
		c.DstPort = p.Dst.Port()
	}
	return c
}

// Replies returns the class of the answers to c, for a chain that both directions cross.
func (c Class) Replies() Class {
	return Class{
		Src: c.Dst, Dst: c.Src, Proto: c.Proto, SrcPort: c.DstPort, DstPort: c.SrcPort, In: c.Out, Out: c.In, Established: true,
	}
}

// Is6 reports whether the class has an IPv6 address.
func (c Class) Is6() bool { return c.Src.Addr().Is6() || c.Dst.Addr().Is6() }

func (c Class) is4() bool { return c.Src.Addr().Is4() || c.Dst.Addr().Is4() }

// at leaves out what a rule cannot test where the event took place.
func (c Class) at(e Event) Class {
	if e.Hook != Prerouting && e.Hook != Input && e.Hook != Forward && e.Hook != Ingress {
		c.In = ""
	}
	if e.Hook != Forward && e.Hook != Output && e.Hook != Postrouting && e.Hook != Egress {
		c.Out = ""
	}
	belowIP := e.Rule.Family == "bridge" || e.Hook >= Ingress
	beforeConntrack := e.Hook != Forward && e.Hook != Input && e.baseChain().priority <= conntrackPriority
	if belowIP || beforeConntrack {
		c.Established, c.Translated = false, false
	}
	if !hasPorts(c.Proto) {
		c.SrcPort, c.DstPort = 0, 0
	}
	return c
}

// fits reports whether a class narrows anything, and can be written for a table of a family.
func (c Class) fits(family string) bool {
	if (c.is4() && c.Is6()) || (c.is4() && family == "ip6") || (c.Is6() && family == "ip") {
		return false
	}
	narrows := c.is4() || c.Is6() || c.Proto != 0 || c.In != "" || c.Out != "" || c.Established
	return narrows && isPlain(c.In) && isPlain(c.Out)
}

// isPlain reports whether a name from a host means nothing special to the shell, to iptables or to nft.
func isPlain(name string) bool {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-/"
	return strings.Trim(name, plain) == "" && !strings.HasPrefix(name, "-")
}

// Option fills in a format with one value. It returns no text if the value is zero.
func Option[T comparable](format string, value T) phrase.Text {
	var zero T
	if value == zero {
		return phrase.Text{}
	}
	return phrase.F(format, value)
}

// PrefixText writes a prefix as firewall tools do: a single address has no length. An invalid one gives no text.
func PrefixText(p netip.Prefix) phrase.Text {
	switch {
	case !p.IsValid():
		return phrase.Text{}
	case p.IsSingleIP():
		return phrase.Value(p.Addr())
	}
	return phrase.Value(p.Masked())
}

// ProtoName returns a protocol's name, or its number. It returns "" for 0.
func ProtoName(proto uint8) string {
	switch proto {
	case 0:
		return ""
	case packet.ProtoTCP:
		return "tcp"
	case packet.ProtoUDP:
		return "udp"
	case packet.ProtoICMP:
		return "icmp"
	case packet.ProtoICMPv6:
		return "icmpv6"
	case protoSCTP:
		return "sctp"
	}
	return strconv.Itoa(int(proto))
}

func withPrefix(label string, p netip.Prefix) phrase.Text {
	if !p.IsValid() {
		return phrase.Text{}
	}
	return phrase.F("%s %s", phrase.Word(label), PrefixText(p))
}

func withNumber[T uint8 | uint16](label string, n T) phrase.Text {
	if n == 0 {
		return phrase.Text{}
	}
	return phrase.F("%s %d", phrase.Word(label), n)
}

func wordsIf(condition bool, words string) phrase.Text {
	if !condition {
		return phrase.Text{}
	}
	return phrase.Words(words)
}

// IPTablesMatches writes the class as the matches of an iptables rule.
func (c Class) IPTablesMatches() phrase.Text {
	proto := ProtoName(c.Proto)
	return phrase.Join(" ", Option("-i %s", c.In), Option("-o %s", c.Out), withPrefix("-s", c.Src), withPrefix("-d", c.Dst),
		wordsIf(proto != "", "-p "+proto), Option("--sport %d", c.SrcPort), Option("--dport %d", c.DstPort),
		withNumber("--"+proto+"-type", c.ICMPType),
		wordsIf(c.Established, "-m conntrack --ctstate ESTABLISHED,RELATED"),
		wordsIf(c.Translated, "-m conntrack --ctstate DNAT"))
}

func (c Class) nftMatches() phrase.Text {
	ip, proto := "ip", ProtoName(c.Proto)
	if c.Is6() {
		ip = "ip6"
	}
	transport := phrase.Join(" ", withNumber(proto+" sport", c.SrcPort), withNumber(proto+" dport", c.DstPort),
		withNumber(proto+" type", c.ICMPType))
	if transport.IsZero() {
		transport = wordsIf(proto != "", "meta l4proto "+proto)
	}
	return phrase.Join(" ", Option(`iifname '"%s"'`, c.In), Option(`oifname '"%s"'`, c.Out),
		withPrefix(ip+" saddr", c.Src), withPrefix(ip+" daddr", c.Dst), transport,
		wordsIf(c.Established, "ct state established,related"), wordsIf(c.Translated, "ct status dnat"))
}

func (c Class) ebtablesMatches() phrase.Text {
	ether, ip, proto := "IPv4", "--ip", ProtoName(c.Proto)
	if c.Is6() || c.Proto == packet.ProtoICMPv6 {
		ether, ip, proto = "IPv6", "--ip6", strings.Replace(proto, "icmpv6", "ipv6-icmp", 1)
	}
	return phrase.Join(" ", phrase.Words("-p "+ether), Option("-i %s", c.In), Option("-o %s", c.Out),
		withPrefix(ip+"-src", c.Src), withPrefix(ip+"-dst", c.Dst), wordsIf(proto != "", ip+"-proto "+proto),
		withNumber(ip+"-sport", c.SrcPort), withNumber(ip+"-dport", c.DstPort), withNumber(ip+"-icmp-type", c.ICMPType))
}
