package firewall

import (
	"net/netip"
	"strconv"
	"strings"

	"synpath/capture/packet"
)

// Class is the packets that a fix is for, with their addresses as the rule meets them. A zero field is any.
type Class struct {
	Src, Dst         netip.Prefix
	Proto            uint8
	SrcPort, DstPort uint16
	ICMPType         uint8
	In, Out          string
	// Established limits it to connections that are under branch, as suits a class of replies.
	Established bool
}

// Class returns the narrowest class that covers later connections like the packet's: its two addresses, protocol and
// the server's port.
func (e Event) Class() Class {
	single := func(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }
	p := e.Packet
	c := Class{Src: single(p.Src.Addr()), Dst: single(p.Dst.Addr()), Proto: p.Proto}
	if p.IsReply {
		c.SrcPort = p.Src.Port()
	} else {
		c.DstPort = p.Dst.Port()
	}
	return c
}

// Replies returns the class of the answers to c, for a chain that both directions cross.
func (c Class) Replies() Class {
	return Class{Src: c.Dst, Dst: c.Src, Proto: c.Proto, SrcPort: c.DstPort, DstPort: c.SrcPort, In: c.Out, Out: c.In,
		Established: true}
}

// Bypass returns one line of shell that lets a class of packets past the event: past a drop, reject or policy, or past
// a rewrite untranslated. It returns "" if no command can, as in a table that its program has locked, and for a class
// that is every packet.
func (e Event) Bypass(c Class) string {
	if e.Hook != Prerouting && e.Hook != Input && e.Hook != Forward && e.Hook != Ingress {
		c.In = ""
	}
	if e.Hook != Forward && e.Hook != Output && e.Hook != Postrouting && e.Hook != Egress {
		c.Out = ""
	}
	if e.Rule.Family == "bridge" || e.Hook >= Ingress {
		c.Established = false // conntrack may not run below IP
	}
	if !hasPorts(c.Proto) {
		c.SrcPort, c.DstPort = 0, 0
	}
	if !c.fits(e.Rule.Family) {
		return ""
	}
	if e.Rule.Backend == NFTables {
		return e.nftBypass(c)
	}
	return e.iptablesBypass(c)
}

// fits reports whether a class narrows anything, and can be written for a table of a family.
func (c Class) fits(family string) bool {
	has4, has6 := c.Src.Addr().Is4() || c.Dst.Addr().Is4(), c.Src.Addr().Is6() || c.Dst.Addr().Is6()
	if (has4 && has6) || (has4 && family == "ip6") || (has6 && family == "ip") {
		return false
	}
	narrows := has4 || has6 || c.Proto != 0 || c.In != "" || c.Out != "" || c.Established
	return narrows && isPlain(c.In) && isPlain(c.Out)
}

// isPlain reports whether a name from a host means nothing special to the shell, to iptables or to nft.
func isPlain(name string) bool {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-/"
	return strings.Trim(name, plain) == "" && !strings.HasPrefix(name, "-")
}

func prefixText(p netip.Prefix) string {
	switch {
	case !p.IsValid():
		return ""
	case p.IsSingleIP():
		return p.Addr().String()
	}
	return p.Masked().String()
}

func numberText(n uint16) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(int(n))
}

func protoText(proto uint8) string {
	switch proto {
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
	return numberText(uint16(proto))
}

// iptablesBypass inserts into the built-in chain, since programs rewrite their own chains whole.
func (e Event) iptablesBypass(c Class) string {
	r := e.Rule
	if !isPlain(r.Table) {
		return ""
	}
	table, state, target := withLabel("-t", r.Table), "", "ACCEPT"
	if r.Table == "filter" {
		table = ""
	}
	if c.Established {
		state = "-m conntrack --ctstate ESTABLISHED,RELATED"
	}
	if e.Kind <= Masquerade {
		target = "RETURN"
	}
	return joinWords(r.tool(), table, "-I", strings.ToUpper(e.Hook.String()),
		withLabel("-i", c.In), withLabel("-o", c.Out), withLabel("-s", prefixText(c.Src)), withLabel("-d", prefixText(c.Dst)),
		withLabel("-p", protoText(c.Proto)), withLabel("--sport", numberText(c.SrcPort)),
		withLabel("--dport", numberText(c.DstPort)),
		withLabel("--"+protoText(c.Proto)+"-type", numberText(uint16(c.ICMPType))), state, "-j", target)
}

// tool names the back end where plain iptables may be the other one.
func (r *Rule) tool() string {
	tool := r.Family + "tables"
	if r.chain == nil {
		return tool
	}
	rs := r.chain.table.ruleset
	if r.Backend == IPTablesLegacy && !r.chain.table.predatesNFT {
		return tool + "-legacy"
	}
	for _, t := range rs.tables {
		if r.Backend == IPTablesNFT && t.backend == IPTablesLegacy {
			return tool + "-nft"
		}
	}
	return tool
}

func (e Event) nftBypass(c Class) string {
	r := e.Rule
	if (r.chain != nil && r.chain.table.locked) || !isPlain(r.Family) || !isPlain(r.Table) || !isPlain(r.Chain) {
		return ""
	}
	ip, proto, state := "ip", protoText(c.Proto), ""
	if c.Src.Addr().Is6() || c.Dst.Addr().Is6() {
		ip = "ip6"
	}
	transport := joinWords(withLabel(proto+" sport", numberText(c.SrcPort)), withLabel(proto+" dport", numberText(c.DstPort)),
		withLabel(proto+" type", numberText(uint16(c.ICMPType))))
	if transport == "" {
		transport = withLabel("meta l4proto", proto)
	}
	if c.Established {
		state = "ct state established,related"
	}
	name := func(iface string) string {
		if iface == "" {
			return ""
		}
		return `'"` + iface + `"'`
	}
	return joinWords("nft insert rule", r.Family, r.Table, r.Chain, withLabel("iifname", name(c.In)),
		withLabel("oifname", name(c.Out)),
		withLabel(ip+" saddr", prefixText(c.Src)), withLabel(ip+" daddr", prefixText(c.Dst)), transport, state, "accept")
}
