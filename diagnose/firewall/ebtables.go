package firewall

import (
	"slices"
	"strconv"
	"strings"

	"synpath/capture/packet"
)

// readEBTables reads the output of ebtables-save. It is like that of iptables-save, but has no COMMIT lines, and a user's
// chain has a policy too.
func (rs *Ruleset) readEBTables(text string) savedTables {
	r := saveReader{savedTables: savedTables{tool: "ebtables-save", family: "bridge"}, rs: rs}
	var policies []string // of the current table's own chains, as rules for their ends
	endTable := func() {
		for _, rule := range policies {
			r.readRule(rule)
		}
		r.table, policies = nil, nil
	}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		if line[0] == '*' {
			endTable()
		}
		words := strings.Fields(line[1:])
		if line[0] == ':' && r.table != nil && len(words) > 1 && !slices.Contains(hookNames[:], strings.ToLower(words[0])) {
			policies = append(policies, "-A "+words[0]+" -j "+words[1])
		}
		if line != "COMMIT" {
			r.readLine(line)
		}
	}
	endTable()
	for _, t := range r.tables {
		t.predatesNFT = t.backend == IPTables // The legacy tool names its back end only since there are two.
	}
	// In the broute table, DROP means that a frame is routed. The walk learns that from where the packet was seen.
	r.tables = slices.DeleteFunc(r.tables, func(t *table) bool { return t.name == "broute" })
	return r.savedTables
}

// ebtablesPriority returns the priority of a built-in chain of ebtables.
func ebtablesPriority(table string, hook Hook) int {
	switch {
	case table != "nat":
		return -200
	case hook == Prerouting:
		return -300
	case hook == Output:
		return 100
	}
	return 300
}

func compileEBTables(r *Rule) {
	r.counter, r.source = cutCounter(r.source)
	_, r.source, _ = cutChain(r.source)
	if rule, counts, found := strings.Cut(r.source, " -c "); found {
		packets, _, _ := strings.Cut(counts, " ")
		n, err := strconv.ParseUint(packets, 10, 64)
		r.source, r.counter = rule, Counter{Known: err == nil, Packets: n}
	}
	opts, ok := splitOptions(r.source)
	if !ok || strings.Contains(r.source, "\n") {
		r.instructions = []instruction{unreadable}
		return
	}
	for _, o := range opts {
		if m := ebtablesMatch(o); m != nil {
			r.instructions = append(r.instructions, m)
		}
	}
	r.instructions = append(r.instructions, count{})
	target := opts.value("-j")
	switch target {
	case "mark":
		r.instructions = append(r.instructions, assign{unknownField, storeMark})
		fallthrough
	case "dnat", "snat", "redirect": // These change only MAC addresses, and then give a verdict.
		if target = opts.value("--" + target + "-target"); target == "" {
			target = "ACCEPT"
		}
	}
	if target != "CONTINUE" {
		r.instructions = append(r.instructions, iptablesTarget(r.chain.table, target, nil)...)
	}
}

// ebtablesMatch compiles one option. It returns nil for one that tests nothing.
func ebtablesMatch(o option) matcher {
	name := strings.Replace(o.name, "--ip6-", "--ip-", 1)
	switch name {
	case "-p":
		return etherTypeMatch(o)
	case "-i":
		return within(inName, o.negated, nameRange(o.arg(0), "+"))
	case "-o":
		return within(outName, o.negated, nameRange(o.arg(0), "+"))
	case "--logical-in":
		return within(metaOperand("ibrname").field, o.negated, nameRange(o.arg(0), "+"))
	case "--logical-out":
		return within(metaOperand("obrname").field, o.negated, nameRange(o.arg(0), "+"))
	case "-s":
		if mac, ok := macType.parse(fullMAC(o.arg(0))); ok {
			return within(srcMAC, o.negated, mac)
		}
	case "-d":
		if o.arg(0) == "Multicast" || o.arg(0) == "Broadcast" || o.arg(0) == "BGA" {
			return matcher(isToGroup).negatedIf(o.negated)
		}
	case "--ip-src", "--ip-source":
		return networkMatch(srcAddr, o)
	case "--ip-dst", "--ip-destination":
		return networkMatch(dstAddr, o)
	case "--ip-proto", "--ip-protocol":
		return listMatch(protocol, o, protoType)
	case "--ip-sport", "--ip-source-port":
		return listMatch(srcPort, o, portType)
	case "--ip-dport", "--ip-destination-port":
		return listMatch(dstPort, o, portType)
	case "--ip-icmp-type":
		if o.name == name {
			return icmpMatch(o, icmpTypeType)
		}
		return icmpMatch(o, icmpv6TypeType)
	case "--mark":
		return markMatch(skbMark, o)
	}
	if name == "-j" || o.module == "-j" || strings.HasPrefix(name, "--log") || strings.HasPrefix(name, "--nflog") {
		return nil
	}
	return always(maybe)
}

func etherTypeMatch(o option) matcher {
	switch strings.ToLower(o.arg(0)) {
	case "ipv4", "ip", "0x800", "0x0800":
		return matcher(isIPv4).negatedIf(o.negated)
	case "ipv6", "ip6", "0x86dd":
		return matcher(isIPv6).negatedIf(o.negated)
	case "802_1q", "0x8100":
		return always(maybe)
	}
	return always(no).negatedIf(o.negated)
}

// isToGroup tests for a multicast or broadcast frame. Only a packet for one host is known not to be one.
func isToGroup(w *walker, s *packetState) truth {
	t := w.addrType(s.dst.Addr(), "")
	return min(maybe, truthOf(t != Unicast && t != Local))
}

// fullMAC puts back the leading zeros that the legacy ebtables leaves out: "2:0:0:0:0:1".
func fullMAC(text string) string {
	parts := strings.Split(text, ":")
	for i, part := range parts {
		if len(part) == 1 && len(parts) == len(packet.MAC{}) {
			parts[i] = "0" + part
		}
	}
	return strings.Join(parts, ":")
}
