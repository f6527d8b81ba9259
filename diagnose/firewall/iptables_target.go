package firewall

import (
	"math"
	"strconv"
	"strings"
)

func iptablesTarget(t *table, name string, opts options) []instruction {
	if t.chains[name] != nil && len(opts) == 0 {
		return []instruction{t.jumpTo(name, false)}
	}
	if len(opts) > 0 && (name == "ACCEPT" || name == "DROP" || name == "RETURN") {
		return []instruction{unreadable} // a match's option has strayed behind the target
	}
	switch name {
	case "ACCEPT":
		return []instruction{accept}
	case "DROP", "TARPIT":
		return []instruction{drop}
	case "RETURN":
		return []instruction{leaveChain}
	case "REJECT":
		return []instruction{rejectTarget(opts.value("--reject-with"))}
	case "QUEUE", "NFQUEUE":
		return []instruction{queue}
	case "DNAT", "SNAT", "MASQUERADE", "REDIRECT", "NETMAP":
		return []instruction{natTarget(name, opts)}
	case "NOTRACK":
		return []instruction{effect(noTrack)}
	case "CT":
		if opts.has("--notrack") {
			return []instruction{effect(noTrack)}
		}
		return zoneTarget(opts)
	case "MARK":
		return []instruction{assign{newMark(skbMark, opts), storeMark}}
	case "HMARK":
		return []instruction{assign{unknownField, storeMark}}
	case "CONNMARK":
		return []instruction{matcher(hasConn), connMarkTarget(opts)}
	case "TPROXY":
		xmark := option{name: "--set-xmark", args: []string{"0/0"}}
		if o, found := opts.find("--tproxy-mark"); found {
			xmark.args = o.args
		}
		return []instruction{assign{newMark(skbMark, options{xmark}), storeMark}, effect(divert), accept}
	case "TTL", "HL":
		return []instruction{assign{newTTL(opts), storeTTL}}
	}
	if isHarmlessTarget(name) {
		return nil
	}
	return []instruction{unreadable}
}

// isHarmlessTarget reports whether a target lets the packet go on, unchanged in all that the walk knows of it.
func isHarmlessTarget(name string) bool {
	switch name {
	case "", "LOG", "NFLOG", "ULOG", "TRACE", "AUDIT", "CHECKSUM", "CLASSIFY", "TCPMSS", "TCPOPTSTRIP", "DSCP", "TOS", "ECN",
		"SET", "SECMARK", "CONNSECMARK", "IDLETIMER", "LED", "RATEEST", "TEE":
		return true
	}
	return false
}

func rejectTarget(with string) instruction {
	switch strings.TrimPrefix(strings.TrimPrefix(with, "icmp-"), "icmp6-") {
	case "", "port-unreachable":
		return portUnreachableReject
	case "tcp-reset":
		return resetReject
	case "net-unreachable", "no-route":
		return netUnreachableReject
	case "host-unreachable", "addr-unreachable":
		return hostUnreachableReject
	case "admin-prohibited", "adm-prohibited":
		return prohibitedReject
	case "proto-unreachable":
		return icmpReject(2, 0)
	case "net-prohibited":
		return icmpReject(9, 0)
	case "host-prohibited":
		return icmpReject(10, 0)
	case "policy-fail":
		return icmpReject(0, 5)
	case "reject-route":
		return icmpReject(0, 6)
	}
	return reject{}
}

func natKind(name string) (Kind, bool) {
	for kind := DNAT; kind <= Masquerade; kind++ {
		if strings.EqualFold(name, kind.String()) {
			return kind, true
		}
	}
	return 0, false
}

func natTarget(name string, opts options) instruction {
	addrText, portText := splitNATTarget(opts.value("--to-destination", "--to-source", "--to"))
	if o, found := opts.find("--to-ports", "--to-port"); found {
		portText = o.arg(0)
	}
	r := rewrite{random: opts.has("--random", "--random-fully")}
	if addrText != "" {
		addrs, _ := parseAddrRange(addrText)
		r.addrs = &addrs
	}
	if portText != "" {
		ports, _ := parseRange(portText, "-", portType)
		r.ports = &ports
	}
	var ok bool
	if r.kind, ok = natKind(name); !ok {
		return netmapRewrite{r.addrs}
	}
	return r
}

// splitNATTarget reads "10.0.0.1-10.0.0.9:80-90", "[fd00::1]:80", "fd00::1" or ":80".
func splitNATTarget(text string) (addrs, ports string) {
	if end := strings.LastIndexByte(text, ']'); end >= 0 {
		return strings.NewReplacer("[", "", "]", "").Replace(text[:end]), strings.TrimPrefix(text[end+1:], ":")
	}
	if strings.Count(text, ":") > 1 {
		return text, ""
	}
	addrs, ports, _ = strings.Cut(text, ":")
	return addrs, ports
}

// newMark compiles the options by which MARK and CONNMARK change a mark: each clears some bits, then flips some.
func newMark(old field, opts options) field {
	if len(opts) != 1 {
		return unknownField
	}
	bits, mask, ok := parseMasked(opts[0].arg(0))
	switch opts[0].name {
	case "--set-xmark":
	case "--set-mark":
		mask |= bits
	case "--and-mark":
		bits, mask = 0, ^bits
	case "--or-mark":
		mask = bits
	case "--xor-mark":
		mask = 0
	default:
		ok = false
	}
	if !ok {
		return unknownField
	}
	return func(w *walker, s *packetState) fieldValue { return old(w, s).and(number(^mask)).xor(number(bits)) }
}

func connMarkTarget(opts options) instruction {
	maskOf := func(name string) uint64 {
		if mask, err := strconv.ParseUint(opts.value(name, "--mask"), 0, 32); err == nil {
			return mask
		}
		return math.MaxUint32
	}
	copied := func(to, from field, toMask, fromMask uint64) field {
		if opts.has("--left-shift-mark", "--right-shift-mark") {
			return unknownField
		}
		return func(w *walker, s *packetState) fieldValue {
			return to(w, s).and(number(^toMask)).xor(from(w, s).and(number(fromMask)))
		}
	}
	switch {
	case opts.has("--save-mark"):
		return assign{copied(connMark, skbMark, maskOf("--ctmask"), maskOf("--nfmask")), storeConnMark}
	case opts.has("--restore-mark"):
		return assign{copied(skbMark, connMark, maskOf("--nfmask"), maskOf("--ctmask")), storeMark}
	}
	return assign{newMark(connMark, opts), storeConnMark}
}

func newTTL(opts options) field {
	if n, err := strconv.ParseUint(opts.value("--ttl-set", "--hl-set"), 10, 8); err == nil {
		return constant(number(n))
	}
	return unknownField
}
