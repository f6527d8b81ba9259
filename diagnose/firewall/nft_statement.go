package firewall

import (
	"net/netip"
	"slices"

	"github.com/tidwall/gjson"
)

func compileNFT(r *Rule) {
	if tooDeep(r.source) {
		r.instructions = []instruction{unreadable}
		return
	}
	var statements gjson.Result
	gjson.Parse(r.source).ForEach(func(key, v gjson.Result) bool {
		switch key.Str {
		case "handle":
			r.Handle = int(v.Int())
		case "comment":
			r.comment = v.Str
		case "expr":
			statements = v
		}
		return true
	})
	if !statements.IsArray() {
		r.instructions = []instruction{unreadable}
		return
	}
	for _, statement := range statements.Array() {
		kind, body := soleMember(statement)
		if kind == "match" && !slices.ContainsFunc(r.instructions, isStatement) {
			r.key.addNFTMatch(body)
		}
		r.addNFTStatement(kind, body)
	}
}

func isStatement(s instruction) bool {
	_, isTest := s.(matcher)
	return !isTest
}

func (k *indexKey) addNFTMatch(match gjson.Result) {
	if match.Get("op").Str != "==" {
		return
	}
	right := match.Get("right")
	text := right.Str
	if form, body := soleMember(right); form == "prefix" {
		text = body.Get("addr").Str + "/" + body.Get("len").Raw
	}
	switch prefix, isPrefix := parsePrefix(text); match.Get("left.payload.field").Str {
	case "saddr":
		if isPrefix {
			k.src = prefix
		}
	case "daddr":
		if isPrefix {
			k.dst = prefix
		}
	case "dport":
		if right.Type == gjson.Number {
			k.dstPort = uint16(right.Uint())
		}
	}
}

func (r *Rule) addNFTStatement(kind string, body gjson.Result) {
	switch kind {
	case "counter":
		if packets := body.Get("packets"); packets.Exists() && !r.counter.Known {
			r.counter = Counter{Known: true, Packets: packets.Uint()}
			r.instructions = append(r.instructions, count{})
		}
	case "reject":
		version, answer := nftReject(body)
		if version != nil {
			// In a table for both versions, nft starts the rule with this test.
			r.instructions = slices.Insert(r.instructions, 0, instruction(version))
		}
		r.instructions = append(r.instructions, answer)
	default:
		r.instructions = append(r.instructions, r.chain.table.nftStatement(kind, body)...)
	}
}

func (t *table) nftStatement(kind string, body gjson.Result) []instruction {
	if v := t.nftVerdict(kind, body); v != nil {
		return []instruction{v}
	}
	switch kind {
	case "match":
		return []instruction{t.nftMatch(body)}
	case "vmap":
		return []instruction{t.nftLookup(body, []datatype{}, func(e *element) instruction {
			if e == nil || e.verdict == nil {
				return unreadable
			}
			return e.verdict
		})}
	case "dnat", "snat", "masquerade", "redirect":
		return t.nftNAT(kind, body)
	case "mangle":
		return t.nftMangle(body)
	case "notrack":
		return []instruction{effect(noTrack)}
	case "queue":
		return []instruction{queue}
	case "tproxy":
		// It matches only if a socket listens.
		return []instruction{always(maybe), effect(divert)}
	case "limit", "quota", "meter", "ct count":
		return []instruction{always(maybe)}
	case "set", "map":
		if body.Get("stmt").Exists() {
			return []instruction{always(maybe)}
		}
		return nil
	case "log", "dup", "flow", "last", "secmark", "reset", "ct helper", "ct timeout", "ct expectation":
		return nil
	case "xt":
		return xtStatement(body.Get("type").Str, body.Get("name").Str)
	}
	return []instruction{unreadable}
}

func (t *table) nftVerdict(kind string, body gjson.Result) instruction {
	switch kind {
	case "accept":
		return accept
	case "drop":
		return drop
	case "return":
		return leaveChain
	case "continue":
		return nextRule
	case "jump", "goto":
		return t.jumpTo(body.Get("target").Str, kind == "goto")
	}
	return nil
}

// xtStatement stands for an iptables extension, of which nft prints only the name.
func xtStatement(role, name string) []instruction {
	if kind, isNAT := natKind(name); isNAT && role == "target" {
		r := rewrite{kind: kind, ports: &anyValue}
		if kind == DNAT || kind == SNAT {
			r.addrs = &anyValue
		}
		return []instruction{r}
	}
	switch {
	case name == "comment" || (role == "target" && isHarmlessTarget(name)):
		return nil
	case role == "match":
		return []instruction{always(maybe)}
	case name == "REJECT":
		return []instruction{reject{}}
	case name == "MARK":
		return []instruction{assign{unknownField, storeMark}}
	case name == "CONNMARK":
		return []instruction{assign{unknownField, storeMark}, assign{unknownField, storeConnMark}}
	}
	return []instruction{unreadable}
}

func nftReject(body gjson.Result) (version matcher, answer reject) {
	code := body.Get("expr").String()
	switch body.Get("type").Str {
	case "":
		return nil, portUnreachableReject
	case "tcp reset":
		return nil, resetReject
	case "icmpx":
		answer, _ = rejectTarget(code).(reject)
		return nil, answer
	case "icmp":
		if n, ok := icmpCodeType.parse(code); ok {
			answer = icmpReject(uint8(n.first.lo), 0)
		}
		return isIPv4, answer
	case "icmpv6":
		if n, ok := icmpv6CodeType.parse(code); ok {
			answer = icmpReject(0, uint8(n.first.lo))
		}
		return isIPv6, answer
	}
	return nil, answer
}

func (t *table) nftNAT(name string, body gjson.Result) []instruction {
	var instructions []instruction
	if has := hasHeader(body.Get("family").Str); has != nil {
		instructions = append(instructions, has)
	}
	flags := words(body.Get("flags"))
	r := rewrite{
		random: slices.Contains(flags, "random") || slices.Contains(flags, "fully-random"),
		netmap: slices.Contains(flags, "netmap"),
	}
	r.kind, _ = natKind(name)
	addr, port := body.Get("addr"), body.Get("port")
	if addr.Exists() {
		addrs, _ := nftConstant(addr, addrType)
		r.addrs = &addrs
	}
	if port.Exists() {
		ports, _ := nftConstant(port, portType)
		r.ports = &ports
	}
	if form, source := soleMember(addr); form == "map" {
		return append(instructions, t.nftLookup(source, []datatype{addrType, portType}, func(e *element) instruction {
			mapped := r
			if e == nil || len(e.data) == 0 {
				mapped.ports = &anyValue
			} else if mapped.addrs = &e.data[0]; len(e.data) > 1 {
				mapped.ports = &e.data[1]
			}
			return mapped
		}))
	}
	if form, source := soleMember(port); form == "map" {
		return append(instructions, t.nftLookup(source, []datatype{portType}, func(e *element) instruction {
			mapped := r
			if e != nil && len(e.data) > 0 {
				mapped.ports = &e.data[0]
			}
			return mapped
		}))
	}
	return append(instructions, r)
}

func (t *table) nftMangle(body gjson.Result) []instruction {
	store, kind := nftStore(body.Get("key"))
	if store == nil {
		return nil
	}
	// Setting a header's field implies a test for the header.
	var instructions []instruction
	if has := hasHeader(body.Get("key.payload.protocol").Str); has != nil {
		instructions = append(instructions, has)
	}
	form, source := soleMember(body.Get("value"))
	if form != "map" {
		return append(instructions, assign{nftOperand(body.Get("value"), kind).field, store})
	}
	return append(instructions, t.nftLookup(source, []datatype{kind}, func(e *element) instruction {
		if e == nil || len(e.data) != 1 || !e.data[0].isPoint() {
			return assign{unknownField, store}
		}
		return assign{constant(fieldValue{value: e.data[0].first}), store}
	}))
}

// nftStore returns how to set a field, or nil if the walk does not know that field.
func nftStore(key gjson.Result) (func(*chainRun, *branch, fieldValue), datatype) {
	form, body := soleMember(key)
	switch name := form + " " + body.Get("key").Str + body.Get("field").Str; name {
	case "meta mark":
		return storeMark, numberType
	case "ct mark":
		return storeConnMark, numberType
	case "ct zone":
		return storeZone(body.Get("dir").Str), numberType
	case "payload ttl", "payload hoplimit":
		return storeTTL, numberType
	case "payload saddr", "payload daddr":
		if header := body.Get("protocol").Str; header == "ip" || header == "ip6" {
			return storeEnd(name == "payload daddr", false), addrType
		}
	case "payload sport", "payload dport":
		return storeEnd(name == "payload dport", true), portType
	}
	return nil, opaqueType
}

// storeEnd is stateless NAT, which sets an address or a port in the header.
func storeEnd(ofDst, ofPort bool) func(*chainRun, *branch, fieldValue) {
	return func(p *chainRun, br *branch, r fieldValue) {
		end, kind := &br.src, SNAT
		if ofDst {
			end, kind = &br.dst, DNAT
		}
		var to netip.AddrPort
		switch {
		case ofPort && r.unknownBits == 0:
			to = netip.AddrPortFrom(end.Addr(), uint16(r.lo))
		case ofPort:
			to = netip.AddrPortFrom(end.Addr(), 0)
		case r.unknownBits == 0:
			to = netip.AddrPortFrom(r.addr(p.v6), end.Port())
		default:
			to = netip.AddrPortFrom(netip.Addr{}, end.Port())
		}
		p.addEvent(br, Event{Kind: kind, To: to})
		*end = to
	}
}
