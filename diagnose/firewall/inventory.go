package firewall

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"synpath/capture/host"
)

// ForwardedPort is a port that a DNAT rule names.
type ForwardedPort struct {
	Proto uint8
	Port  uint16
	// Addr is invalid if the rule is for any address.
	Addr netip.Addr
}

var (
	portMatch        = regexp.MustCompile(`\b(tcp|udp)\b[^!]*? (?:--dports?|dport) (\d+)`)
	destinationMatch = regexp.MustCompile(`(?:^|[^!] )(?:-d|ip6? daddr) ([0-9a-f.:]+)(?:/32|/128)? `)
)

// ForwardedPorts lists the ports that DNAT rules pass on, but for kube-proxy's. Of a range, it gives the first port.
func (rs *Ruleset) ForwardedPorts() (ports []ForwardedPort) {
	for _, t := range rs.tables {
		for _, c := range t.ordered {
			if strings.HasPrefix(c.name, "KUBE-") || t.name == "kube-proxy" || !slices.ContainsFunc(c.source, hasDNAT) {
				continue
			}
			for _, r := range c.compiled() {
				if port, ok := r.forwardedPort(); ok && !slices.Contains(ports, port) {
					ports = append(ports, port)
				}
			}
		}
	}
	return ports
}

func hasDNAT(source string) bool {
	return strings.Contains(source, "-j DNAT") || strings.Contains(source, `"dnat"`)
}

func (r *Rule) forwardedPort() (found ForwardedPort, ok bool) {
	match := portMatch.FindStringSubmatch(r.Text())
	if match == nil || !hasDNAT(r.source) {
		return found, false
	}
	port, err := strconv.ParseUint(match[2], 10, 16)
	found = ForwardedPort{Proto: host.ProtoNumber(match[1]), Port: uint16(port)}
	if dst := destinationMatch.FindStringSubmatch(r.Text()); dst != nil {
		found.Addr, _ = netip.ParseAddr(dst[1])
	}
	return found, err == nil
}

// Mentions reports whether some rule of the same table has a word, such as an interface's name.
func (r *Rule) Mentions(word string) bool {
	hasWord := func(source string) bool { return strings.Contains(source, word) }
	return slices.ContainsFunc(r.chain.table.ordered, func(c *chain) bool { return slices.ContainsFunc(c.source, hasWord) })
}

// OtherBackend returns the other iptables back end, if that has rules for the same IP version too. Otherwise it returns "".
func (r *Rule) OtherBackend() Backend {
	other := map[Backend]Backend{IPTablesLegacy: IPTablesNFT, IPTablesNFT: IPTablesLegacy}[r.Backend]
	hasRules := func(c *chain) bool { return len(c.source) > 0 }
	for _, t := range r.chain.table.ruleset.tables {
		if t.backend == other && t.family == r.Family && slices.ContainsFunc(t.ordered, hasRules) {
			return other
		}
	}
	return ""
}

// Names reports whether the rule has the name of a link, or one of its subnets.
func (r *Rule) Names(link *host.Link) bool {
	words := strings.Fields(strings.ReplaceAll(r.Text(), `"`, ""))
	isNamed := func(own netip.Prefix) bool { return slices.Contains(words, own.Masked().String()) }
	return slices.Contains(words, link.Name) || slices.ContainsFunc(link.Addrs, isNamed)
}
