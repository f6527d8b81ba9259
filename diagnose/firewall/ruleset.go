package firewall

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"synpath/capture/host"
)

// Ruleset is all the rules of one host. It is safe for concurrent use.
type Ruleset struct {
	tables    []*table
	ipsets    func() map[string]*ipset
	hookTable *hookTable
	partial   bool
	notices   []string
	tracks    func() bool
	// The earlier dump is read only when a counter is asked for, and only that tool's part of it.
	iptablesBefore, nftBefore func() *Ruleset

	// A copy that an Edit made has its own version of some chains, and counts the rules that it added.
	edited map[*chain]*chain
	added  int
}

// table is a table of either tool. If both print it, the nftables copy keeps only the chains that iptables omits.
type table struct {
	ruleset      *Ruleset
	backend      Backend
	family, name string
	chains       map[string]*chain
	ordered      []*chain
	hooked       []*chain

	predatesNFT       bool // it was saved by an iptables that has one back end, and no iptables-legacy command
	refusedByIPTables bool // iptables-save could not print it, so only nft can change it

	dormant, locked bool
	sets            map[string]*namedSet
	changingSets    func() map[string]bool
}

// chain holds its rules as text until a walk first enters it: most of a large cluster's chains are never needed.
type chain struct {
	table  *table
	name   string
	source []string

	policy   *Rule // nil unless a hook calls the chain
	hook     Hook
	priority int
	isNAT    bool
	devices  []string

	compileOnce sync.Once
	rules       []*Rule
	index       *chainIndex // of a long chain

	compareOnce sync.Once
	earlier     map[int]uint64
	wasReset    bool
}

// truncatedRule is the source of the rule that stands for those that a truncated dump has lost.
const truncatedRule = "\x00"

// Parse reads a host's rules. The earlier dump, which may be empty, serves only for its counters. The notices say what
// could not be read, a sentence each. The Ruleset is never nil.
func Parse(now, before host.FirewallDump) (*Ruleset, []string) {
	rs := read(now)
	rs.hookTable = rs.newHookTable()
	rs.iptablesBefore = sync.OnceValue(func() *Ruleset {
		return read(host.FirewallDump{IPTables: before.IPTables, IP6Tables: before.IP6Tables, EBTables: before.EBTables})
	})
	rs.nftBefore = sync.OnceValue(func() *Ruleset { return read(host.FirewallDump{NFT: before.NFT}) })
	rs.tracks = sync.OnceValue(rs.findConntrackRule)
	return rs, rs.notices
}

func read(dump host.FirewallDump) *Ruleset {
	rs := &Ruleset{}
	rs.ipsets = sync.OnceValue(func() map[string]*ipset { return rs.readIPSets(decode(dump.IPSet)) })
	v4 := rs.readIPTables(decode(dump.IPTables), "ip")
	v6 := rs.readIPTables(decode(dump.IP6Tables), "ip6")
	native, listed := rs.readNFT(decode(dump.NFT))
	rs.addIPTables(v4, native, listed)
	rs.addIPTables(v6, native, listed)
	rs.addIPTables(rs.readEBTables(decode(dump.EBTables)), native, listed)
	rs.tables = append(rs.tables, native...)
	for _, t := range rs.tables {
		for _, c := range t.hooked {
			c.policy.Backend = t.backend
		}
	}
	return rs
}

func decode(dump []byte) string {
	var text strings.Builder
	text.Grow(len(dump))
	// Neither the reader nor the decoder, which replaces what is not text, can fail.
	_, _ = io.Copy(&text, transform.NewReader(bytes.NewReader(dump), unicode.BOMOverride(transform.Nop)))
	return text.String()
}

// noteMissing records that some rules could not be read.
func (rs *Ruleset) noteMissing(format string, args ...any) {
	const maxNotices = 10
	rs.partial = true
	if notice := fmt.Sprintf(format, args...); len(rs.notices) < maxNotices && !slices.Contains(rs.notices, notice) {
		rs.notices = append(rs.notices, notice)
	}
}

func (rs *Ruleset) newTable(backend Backend, family, name string) *table {
	return &table{ruleset: rs, backend: backend, family: family, name: name, chains: map[string]*chain{}}
}

func (t *table) chain(name string) *chain {
	c := t.chains[name]
	if c == nil {
		c = &chain{table: t, name: name}
		t.chains[name] = c
		t.ordered = append(t.ordered, c)
	}
	return c
}

// markTruncated ends each chain with an unreadable rule, since the lost part of the dump may hold more rules.
func (t *table) markTruncated() {
	for _, c := range t.ordered {
		c.source = append(c.source, truncatedRule)
	}
}

func (c *chain) attach(hook Hook, priority int, isNAT bool, policy string) {
	if c.policy == nil {
		c.table.hooked = append(c.table.hooked, c)
	}
	c.hook, c.priority, c.isNAT = hook, priority, isNAT
	c.policy = c.newPolicy(strings.ToLower(policy))
}

func (c *chain) newPolicy(name string) *Rule {
	policy := c.newRule(0, name)
	switch name {
	case "accept":
		policy.instructions = []instruction{accept}
	case "drop":
		policy.instructions = []instruction{count{}, drop}
	default:
		policy.instructions = []instruction{unreadable}
	}
	return policy
}

func (c *chain) newRule(position int, source string) *Rule {
	t := c.table
	return &Rule{Backend: t.backend, Family: t.family, Table: t.name, Chain: c.name, Position: position, chain: c, source: source}
}

func (c *chain) compiled() []*Rule {
	c.compileOnce.Do(func() {
		c.rules = make([]*Rule, len(c.source))
		for i, source := range c.source {
			r := c.newRule(i+1, source)
			switch {
			case source == truncatedRule:
				r.instructions = []instruction{unreadable}
			case r.Backend == NFTables:
				compileNFT(r)
			default:
				r.compileText()
			}
			c.rules[i] = r
		}
		c.buildIndex()
	})
	return c.rules
}

func (rs *Ruleset) earlierChain(c *chain) *chain {
	t, before := c.table, rs.iptablesBefore
	if t.backend == NFTables {
		before = rs.nftBefore
	}
	// Both back ends may have a table of this name, under headers that do not tell them apart. Their order does.
	now, then := rs.tablesNamedLike(t), before().tablesNamedLike(t)
	if len(now) != len(then) {
		return nil
	}
	return then[slices.Index(now, t)].chains[c.name]
}

func (rs *Ruleset) tablesNamedLike(t *table) []*table {
	return slices.DeleteFunc(slices.Clone(rs.tables), func(other *table) bool {
		return other.family != t.family || other.name != t.name || (other.backend == NFTables) != (t.backend == NFTables)
	})
}

// UsesConntrack reports whether any rule makes the kernel track connections.
func (rs *Ruleset) UsesConntrack() bool { return rs.tracks() }

// Parts of a rule's text that show that it needs conntrack.
var (
	iptablesConntrackSigns = []string{
		"-m conn", "-m state", "-m helper", "-j CONN", "-j DNAT", "-j SNAT", "-j MASQUERADE", "-j REDIRECT", "-j NETMAP",
		"-j SYNPROXY", "--helper", "--zone",
	}
	nftConntrackSigns = []string{
		`"ct":`, `"ct `, `"dnat":`, `"snat":`, `"masquerade":`, `"redirect":`, `"synproxy":`, `"flow":`,
		`"conntrack"`, `"DNAT"`, `"SNAT"`, `"MASQUERADE"`, `"REDIRECT"`,
	}
)

func hasAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

func (rs *Ruleset) findConntrackRule() bool {
	for _, t := range rs.tables {
		signs := iptablesConntrackSigns
		if t.backend == NFTables {
			signs = nftConntrackSigns
		}
		for _, c := range t.ordered {
			for _, source := range c.source {
				if hasAny(source, signs) {
					return true
				}
			}
		}
	}
	return false
}
