package firewall

import (
	"slices"
	"strings"
	"sync"

	"synpath/capture/packet"
)

// ipset is one set of "ipset save". Its entries stay text until a rule needs them.
type ipset struct {
	method           string   // "hash", "bitmap" or "list"
	parts            []string // "ip", "net", "port", "mac", "iface", "mark" or "set"
	v6               bool
	netmask          string
	hasUnknownOption bool // it has an option that changes what its entries mean
	entries          []string
	members          func() *set
}

func (rs *Ruleset) readIPSets(text string) map[string]*ipset {
	sets, changing := map[string]*ipset{}, sync.OnceValue(rs.changingIPSets)
	for line := range strings.Lines(text) {
		command, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		name, rest, _ := strings.Cut(rest, " ")
		if s := sets[name]; command == "add" && s != nil {
			s.entries = append(s.entries, rest)
		} else if command == "create" && rest != "" {
			s = newIPSet(strings.Fields(rest))
			s.members = sync.OnceValue(func() *set { return s.compile(changing()[name]) })
			sets[name] = s
		}
	}
	return sets
}

func newIPSet(words []string) *ipset {
	method, parts, _ := strings.Cut(words[0], ":")
	s := &ipset{method: method, parts: strings.Split(parts, ","), v6: slices.Contains(words, "inet6")}
	if i := slices.Index(words, "netmask"); i >= 0 && i+1 < len(words) {
		s.netmask = "/" + words[i+1]
	}
	s.hasUnknownOption = slices.Contains(words, "bitmask") || slices.Contains(s.parts, "mark")
	return s
}

// changingIPSets returns the names of the sets that rules add to or delete from.
func (rs *Ruleset) changingIPSets() map[string]bool {
	names := map[string]bool{}
	for _, t := range rs.tables {
		for _, c := range t.ordered {
			for _, source := range c.source {
				if t.backend != NFTables && strings.Contains(source, "-j SET") {
					opts, _ := splitOptions(source[strings.Index(source, "-j SET"):])
					names[opts.value("--add-set")], names[opts.value("--del-set")] = true, true
				}
			}
		}
	}
	return names
}

func (s *ipset) compile(changing bool) *set {
	members := &set{changing: changing || s.hasUnknownOption}
	for _, entry := range s.entries {
		key, rest, _ := strings.Cut(entry, " ")
		rest, _, _ = strings.Cut(rest, `comment "`)
		e := element{nomatch: strings.Contains(rest, "nomatch") || strings.HasSuffix(entry, " nomatch")}
		texts := strings.Split(key, ",")
		for i, part := range s.parts {
			keys, ok := []valueRange{anyValue}, false
			if i < len(texts) {
				keys, ok = s.parsePart(part, texts[i])
			}
			e.keys, e.unsure = append(e.keys, keys...), e.unsure || !ok
		}
		members.add(e)
		if slices.Contains(s.parts, "iface") {
			// The kernel looks no further than the narrowest network that holds the address, on whatever interface.
			members.add(element{keys: []valueRange{e.keys[0], anyValue}, unsure: e.unsure, nomatch: true})
		}
	}
	return members
}

func (s *ipset) parsePart(part, text string) ([]valueRange, bool) {
	key, ok := anyValue, false
	switch part {
	case "ip", "net":
		if !strings.ContainsAny(text, "/-") {
			text += s.netmask
		}
		key, ok = parseAddrRange(text)
	case "mac":
		key, ok = macType.parse(text)
	case "iface":
		if !strings.HasPrefix(text, "physdev:") {
			key, ok = point(value{name: text}), true
		}
	case "port":
		protoText, portText, hasProto := strings.Cut(text, ":")
		if !hasProto {
			protoText, portText = "tcp", text
		}
		if key, ok = parseRange(portText, "-", portType); s.method != "bitmap" {
			proto, protoOK := protoType.parse(protoText)
			return []valueRange{proto, key}, ok && protoOK
		}
	}
	return []valueRange{key}, ok
}

func ipsetMatch(rs *Ruleset, o option, module options) matcher {
	switch o.name {
	case "--update-counters", "--update-subcounters":
		return nil
	case "--match-set", "--set":
		if !module.has("--return-nomatch") {
			return ipsetTest(rs.ipsets(), o.arg(0), strings.Split(o.arg(1), ","), false).negatedIf(o.negated)
		}
	}
	return always(maybe)
}

// ipsetTest compiles a lookup whose directions, "src" or "dst", choose the field for each part of the set's key.
func ipsetTest(sets map[string]*ipset, name string, directions []string, inList bool) matcher {
	s := sets[name]
	switch {
	case s == nil || (s.method == "list" && inList):
		return always(maybe)
	case s.method == "list":
		t := always(no)
		if s.members().changing {
			return always(maybe)
		}
		for _, entry := range s.entries {
			member, _, _ := strings.Cut(entry, " ")
			t = either(t, ipsetTest(sets, member, directions, true))
		}
		return t
	case len(directions) < len(s.parts):
		return always(no)
	}
	var fields []field
	for i, part := range s.parts {
		fields = append(fields, s.fieldsOf(part, directions[i] == "src")...)
	}
	return inSet(fields, false, s.members())
}

func (s *ipset) fieldsOf(part string, src bool) []field {
	pick := func(ofSrc, ofDst field) field {
		if src {
			return ofSrc
		}
		return ofDst
	}
	switch {
	case (part == "ip" || part == "net") && s.v6:
		return []field{when(isIPv6, pick(srcAddr, dstAddr))}
	case part == "ip" || part == "net":
		return []field{when(isIPv4, pick(srcAddr, dstAddr))}
	case part == "port" && s.method == "bitmap":
		return []field{when(either(isProto(packet.ProtoTCP), isProto(packet.ProtoUDP)), pick(srcPort, dstPort))}
	case part == "port":
		return []field{protocol, pick(srcPort, dstPort)}
	case part == "mac":
		return []field{pick(srcMAC, unknownField)}
	case part == "iface":
		return []field{pick(inName, outName)}
	}
	return []field{unknownField}
}
