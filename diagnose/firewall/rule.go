package firewall

import (
	"strings"
)

// Rule is a rule, or a chain's policy.
type Rule struct {
	Backend Backend
	Family  string // "ip", "ip6", "inet", "bridge" or "netdev"
	Table   string
	Chain   string
	// Position counts from 1 in the chain. It is 0 for a policy, and below 0 for a rule that an Edit added.
	Position int
	Handle   int // of an nftables rule

	chain        *chain
	source       string // an iptables rule less its chain, an nftables rule's JSON, or a policy in lower case
	comment      string
	counter      Counter // as dumped
	instructions []instruction
	key          indexKey
}

// Backend is where a rule lives.
type Backend string

// The back ends.
const (
	IPTables       Backend = "iptables" // the dump does not say which of the next two
	IPTablesLegacy Backend = "iptables-legacy"
	IPTablesNFT    Backend = "iptables-nft"
	NFTables       Backend = "nftables"
)

// IsPolicy reports whether r stands for its chain's policy.
func (r *Rule) IsPolicy() bool { return r.Position == 0 }

// TableHas reports whether the rule's table has a chain.
func (r *Rule) TableHas(chain string) bool { return r.chain.table.chains[chain] != nil }

// compileText compiles a rule in the syntax of iptables or ebtables.
func (r *Rule) compileText() {
	if r.Family == "bridge" && r.Backend != NFTables {
		compileEBTables(r)
	} else {
		compileIPTables(r)
	}
}

// Text returns the rule in its tool's syntax, less the chain: "-s 10.0.0.0/8 -j DROP", "tcp dport 22 drop", or
// "policy DROP".
func (r *Rule) Text() string {
	switch {
	case r.source == truncatedRule:
		return "(the dump ends here)"
	case r.IsPolicy() && r.Backend == NFTables:
		return "policy " + r.source
	case r.IsPolicy():
		return "policy " + strings.ToUpper(r.source)
	case r.Backend == NFTables && r.Position > 0:
		return nftRuleText(r.source)
	}
	return strings.ReplaceAll(r.source, "\n", " ")
}

// Comment returns the rule's comment, or "". For a verdict map, it is that of the element that matched, if it has one.
func (r *Rule) Comment() string { return r.comment }

// Counter is a rule's count of packets.
type Counter struct {
	Known   bool
	Packets uint64
	// Delta means that Packets counts from the earlier dump on, and not from when the rule was loaded.
	Delta bool
}

// Counter returns the packets that the rule matched.
func (r *Rule) Counter() Counter {
	if !r.counter.Known || r.chain == nil {
		return Counter{}
	}
	if before, ok := r.chain.earlierCounts()[r.Position]; ok && before <= r.counter.Packets {
		return Counter{Known: true, Packets: r.counter.Packets - before, Delta: true}
	}
	return r.counter
}

func (r *Rule) counterUnchanged() bool {
	c := r.Counter()
	return c.Known && c.Packets == 0 && !r.chain.wasReset
}

// earlierCounts returns the counts in the earlier dump by each rule's present position. If any count fell, the chain
// was loaded anew, and there are none.
func (c *chain) earlierCounts() map[int]uint64 {
	c.compareOnce.Do(func() {
		old := c.table.ruleset.earlierChain(c)
		if old == nil {
			return
		}
		counts := map[ruleIdentity][]uint64{}
		for _, r := range old.withPolicy() {
			if r.counter.Known {
				counts[r.identity()] = append(counts[r.identity()], r.counter.Packets)
			}
		}
		earlier := map[int]uint64{}
		for _, r := range c.withPolicy() {
			if same := counts[r.identity()]; len(same) > 0 && r.counter.Known {
				earlier[r.Position], counts[r.identity()] = same[0], same[1:]
				c.wasReset = c.wasReset || same[0] > r.counter.Packets
			}
		}
		if !c.wasReset {
			c.earlier = earlier
		}
	})
	return c.earlier
}

// ruleIdentity finds a rule again in another dump.
type ruleIdentity struct {
	handle int
	source string
}

func (r *Rule) identity() ruleIdentity {
	if r.Handle != 0 {
		return ruleIdentity{handle: r.Handle}
	}
	return ruleIdentity{source: r.source}
}

func (c *chain) withPolicy() []*Rule {
	if c.policy == nil {
		return c.compiled()
	}
	return append([]*Rule{c.policy}, c.compiled()...)
}
