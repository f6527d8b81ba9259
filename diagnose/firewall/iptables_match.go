package firewall

import (
	"net/netip"
	"strings"

	"synpath/capture/packet"
)

// iptablesMatch compiles one option, given those of the same module. It returns nil for one that tests nothing.
func iptablesMatch(t *table, o option, module options) matcher {
	switch o.name {
	case "-j", "-g", "-c", "--comment", "--nfacct-name":
		return nil
	case "-m":
		return moduleMatch(o.module, module)
	case "-s":
		return networkMatch(srcAddr, o)
	case "-d":
		return networkMatch(dstAddr, o)
	case "-i":
		return within(inName, o.negated, nameRange(o.arg(0), "+"))
	case "-o":
		return within(outName, o.negated, nameRange(o.arg(0), "+"))
	case "-p":
		if o.arg(0) == "all" || o.arg(0) == "0" {
			return nil
		}
		return listMatch(protocol, o, protoType)
	case "-f":
		return always(no).negatedIf(o.negated)
	}
	switch o.module {
	case "conntrack", "state":
		return conntrackMatch(o, module)
	case "addrtype":
		return addrTypeMatch(o, module)
	case "set":
		return ipsetMatch(t.ruleset, o, module)
	case "physdev":
		return physdevMatch(o)
	case "rpfilter", "recent", "rt", "frag", "hbh", "dst", "ipvs":
		return nil // see moduleMatch
	}
	return simpleMatch(o)
}

// transportMatch compiles an option that -p brings with it, wherever in the rule it stands. For others it returns nil.
func transportMatch(o option) matcher {
	switch o.name {
	case "--sport", "--sports", "--source-port", "--source-ports":
		return listMatch(srcPort, o, portType)
	case "--dport", "--dports", "--destination-port", "--destination-ports":
		return listMatch(dstPort, o, portType)
	case "--ports":
		plain := option{args: o.args}
		return either(listMatch(srcPort, plain, portType), listMatch(dstPort, plain, portType)).negatedIf(o.negated)
	case "--syn":
		return tcpFlagsMatch(option{args: []string{"FIN,SYN,RST,ACK", "SYN"}, negated: o.negated})
	case "--tcp-flags":
		return tcpFlagsMatch(o)
	case "--icmp-type":
		return icmpMatch(o, icmpTypeType)
	case "--icmpv6-type":
		return icmpMatch(o, icmpv6TypeType)
	}
	return nil
}

// moduleMatch compiles what a module tests as a whole.
func moduleMatch(name string, opts options) matcher {
	switch name {
	case "tcp", "udp", "sctp", "udplite", "dccp", "icmp", "icmp6", "icmpv6", "multiport", "comment", "nfacct", "conntrack",
		"state",
		"addrtype", "set", "physdev", "mark", "connmark", "iprange", "length", "ttl", "hl", "mac", "pkttype":
		return nil
	case "rt", "frag", "hbh", "dst":
		return always(no) // the packet has no extension header
	case "rpfilter":
		q := fibQuery{onIn: !opts.has("--loose"), withMark: opts.has("--validmark")}
		passes := within(q.routeIface, true, valueRange{})
		if !opts.has("--accept-local") {
			passes = rpfilterWithoutLocal(passes)
		}
		return passes.negatedIf(opts.has("--invert"))
	case "recent":
		if o, found := opts.find("--set"); found {
			return always(yes).negatedIf(o.negated)
		}
	case "ipvs":
		return func(w *walker, _ *packetState) truth {
			if o, found := opts.find("--ipvs"); found && o.negated {
				return max(maybe, truthOf(!w.usesIPVS))
			}
			return min(maybe, truthOf(w.usesIPVS))
		}
	}
	return always(maybe)
}

func rpfilterWithoutLocal(passes matcher) matcher {
	return func(w *walker, s *packetState) truth {
		if s.in != loopback && s.in != "" && w.addrType(s.src.Addr(), "") == Local {
			return no
		}
		return passes(w, s)
	}
}

func simpleMatch(o option) matcher {
	switch o.module + " " + o.name {
	case "mark --mark":
		return markMatch(skbMark, o)
	case "connmark --mark":
		return markMatch(when(hasConn, connMark), o)
	case "iprange --src-range":
		return addrRangeMatch(srcAddr, o)
	case "iprange --dst-range":
		return addrRangeMatch(dstAddr, o)
	case "length --length":
		return listMatch(ipLength, o, numberType)
	case "ttl --ttl-eq", "hl --hl-eq":
		return listMatch(ttl, o, numberType)
	case "ttl --ttl-lt", "hl --hl-lt":
		return listMatch(ttl, option{args: []string{o.arg(0) + ":"}, negated: !o.negated}, numberType)
	case "ttl --ttl-gt", "hl --hl-gt":
		return listMatch(ttl, option{args: []string{":" + o.arg(0)}, negated: !o.negated}, numberType)
	case "mac --mac-source":
		if mac, ok := macType.parse(o.arg(0)); ok {
			return within(srcMAC, o.negated, mac)
		}
	case "pkttype --pkt-type":
		return listMatch(packetType, o, packetTypeType)
	}
	return always(maybe)
}

// networkMatch reads an address with a prefix length or any mask.
func networkMatch(f field, o option) matcher {
	if p, ok := parsePrefix(o.arg(0)); ok {
		return within(f, o.negated, prefixRange(p))
	}
	addrText, maskText, _ := strings.Cut(o.arg(0), "/")
	addr, _ := netip.ParseAddr(addrText)
	mask, _ := netip.ParseAddr(maskText)
	if !addr.IsValid() || !mask.IsValid() {
		return undecidable(f)
	}
	return within(masked(f, addrValue(mask)), o.negated, point(addrField(addr).and(addrField(mask)).value))
}

func addrRangeMatch(f field, o option) matcher {
	if addrs, ok := parseAddrRange(o.arg(0)); ok {
		return within(f, o.negated, addrs)
	}
	return always(maybe)
}

// listMatch reads "1,5:9".
func listMatch(f field, o option, kind datatype) matcher {
	var ranges []valueRange
	for item := range strings.SplitSeq(strings.ToLower(o.arg(0)), ",") {
		s, ok := parseRange(item, ":", kind)
		if !ok {
			return undecidable(f)
		}
		ranges = append(ranges, s)
	}
	return within(f, o.negated, ranges...)
}

func markMatch(f field, o option) matcher {
	bits, mask, ok := parseMasked(o.arg(0))
	if !ok {
		return undecidable(f)
	}
	return within(masked(f, value{lo: mask}), o.negated, point(value{lo: bits}))
}

func tcpFlagsMatch(o option) matcher {
	mask, maskOK := parseBits(o.arg(0), tcpFlagType)
	bits, bitsOK := parseBits(o.arg(1), tcpFlagType)
	if !maskOK || !bitsOK {
		return always(maybe)
	}
	return within(masked(when(isProto(packet.ProtoTCP), tcpFlags), value{lo: mask}), o.negated, point(value{lo: bits}))
}

// icmpMatch reads "any", "3" or "3/4".
func icmpMatch(o option, kind datatype) matcher {
	if o.arg(0) == "any" {
		return always(yes).negatedIf(o.negated)
	}
	typeText, codeText, hasCode := strings.Cut(o.arg(0), "/")
	t, typeOK := kind.parse(typeText)
	code, codeOK := numberType.parse(codeText)
	switch {
	case typeOK && !hasCode:
		return within(icmpType, o.negated, t)
	case typeOK && codeOK:
		return within(icmpTypeAndCode, o.negated, point(value{lo: t.first.lo<<8 | code.first.lo}))
	}
	return always(maybe)
}

func conntrackMatch(o option, module options) matcher {
	if o.name == "--ctstate" || o.name == "--state" {
		if bits, ok := parseBits(o.arg(0), connStateType); ok {
			return anyBit(connStateWithNAT, o.negated, bits)
		}
		return always(maybe)
	}
	// Of a packet with no connection, the module tests the state alone, and fails if it has no state to test.
	detail, withoutConn := connDetailMatch(o), truthOf(module.has("--ctstate"))
	return func(w *walker, s *packetState) truth {
		if hasConn(w, s) == no {
			return withoutConn
		}
		return detail(w, s)
	}
}

func connDetailMatch(o option) matcher {
	reply, dst := strings.HasPrefix(o.name, "--ctrepl"), strings.Contains(o.name, "dst")
	switch o.name {
	case "--ctproto":
		return listMatch(protocol, o, protoType)
	case "--ctorigsrc", "--ctorigdst", "--ctreplsrc", "--ctrepldst":
		return networkMatch(tupleAddr(reply, dst), o)
	case "--ctorigsrcport", "--ctorigdstport", "--ctreplsrcport", "--ctrepldstport":
		return listMatch(tuplePort(reply, dst), o, portType)
	case "--ctdir":
		return listMatch(connDirection, o, directionType)
	case "--ctstatus":
		if bits, ok := parseBits(o.arg(0), connStatusType); ok {
			return anyBit(connStatus, o.negated, bits)
		}
	}
	return always(maybe)
}

func addrTypeMatch(o option, module options) matcher {
	if o.name != "--src-type" && o.name != "--dst-type" {
		return nil
	}
	q := fibQuery{ofDst: o.name == "--dst-type", onIn: module.has("--limit-iface-in"), onOut: module.has("--limit-iface-out")}
	exact := listMatch(q.addrType, o, addrTypeType)
	if o.arg(0) == "LOCAL" || o.arg(0) == "MULTICAST" {
		return exact
	}
	// IPv6's other types overlap, and a list of them is not a simple choice.
	return func(w *walker, s *packetState) truth {
		if w.v6 {
			return maybe
		}
		return exact(w, s)
	}
}

// physdevMatch tests the bridge ports, which only br_netfilter records.
func physdevMatch(o option) matcher {
	ofOut := o.name != "--physdev-in" && o.name != "--physdev-is-in"
	named := o.name == "--physdev-in" || o.name == "--physdev-out"
	name := nameRange(o.arg(0), "+")
	return func(w *walker, s *packetState) truth {
		if !w.BridgeNetfilter || s.inPort == noIface {
			return truthOf(o.negated)
		}
		t := truthOf(!ofOut || s.bridged)
		switch {
		case named && t == no:
			return no
		case named && ofOut:
			t = name.contains(nameField(s.outPort))
		case named:
			t = name.contains(nameField(s.inPort))
		}
		if o.negated {
			return t.not()
		}
		return t
	}
}
