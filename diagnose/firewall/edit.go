package firewall

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"synpath/internal/phrase"
)

// Edit returns a copy of a Ruleset with one thing changed. The copy shares every rule with the original, so it is
// cheap, and a *Rule means the same in both.
type Edit func(*Ruleset) *Ruleset

// Change is a change to a host's rules, both as shell commands and as an edit of the model. The zero Change means that
// no safe command is known.
type Change struct {
	Command, Undo phrase.Text
	Edit          Edit
}

// IsZero reports whether there is no command.
func (c Change) IsZero() bool { return c.Command.IsZero() }

// FreeNumber returns a number for the name of something new, such as a policy: the first that no chain's name or comment
// has after a prefix, and that is above the count of the rules that edits have added.
func (rs *Ruleset) FreeNumber(prefix string) int {
	for number := rs.added + 1; ; number++ {
		name := prefix + strconv.Itoa(number)
		mentions := func(c *chain) bool {
			return strings.Contains(c.name, name) || slices.ContainsFunc(c.source, func(rule string) bool {
				return strings.Contains(rule, name)
			})
		}
		if !slices.ContainsFunc(rs.tables, func(t *table) bool { return slices.ContainsFunc(t.ordered, mentions) }) {
			return number
		}
	}
}

// current returns a chain as the edits have left it.
func (rs *Ruleset) current(c *chain) *chain {
	if edited := rs.edited[c]; edited != nil {
		return edited
	}
	return c
}

func (rs *Ruleset) rulesOf(c *chain) []*Rule { return rs.current(c).compiled() }

// withChain returns a copy in which a chain has other rules, or another policy.
func (rs *Ruleset) withChain(c *chain, rules []*Rule, policy *Rule) *Ruleset {
	edited := &chain{table: c.table, name: c.name, policy: policy, rules: rules}
	edited.compileOnce.Do(edited.buildIndex)
	next := *rs
	next.edited = map[*chain]*chain{}
	maps.Copy(next.edited, rs.edited)
	next.edited[c] = edited
	next.hookTable = next.newHookTable()
	return &next
}

// withRule returns a copy with a rule at an index of a chain. The rule is in the syntax of iptables, or of ebtables for
// a table of that tool.
func (rs *Ruleset) withRule(c *chain, at int, text, comment string) *Ruleset {
	r := c.newRule(-rs.added-1, "-A "+c.name+" "+text)
	r.compileText()
	r.comment = comment
	if version := versionTestOf(r); version != nil && c.table.backend == NFTables {
		r.instructions = slices.Insert(r.instructions, 0, instruction(version))
	}
	next := rs.withChain(c, slices.Insert(slices.Clone(rs.rulesOf(c)), at, r), rs.current(c).policy)
	next.added++
	if hasAny(text, iptablesConntrackSigns) {
		next.tracks = func() bool { return true }
	}
	return next
}

// versionTestOf returns the test for the IP version that a rule's address implies, in a table for both versions.
func versionTestOf(r *Rule) matcher {
	opts, _ := splitOptions(r.source)
	switch p, ok := parsePrefix(opts.value("-s", "-d")); {
	case !ok:
		return nil
	case p.Addr().Is6():
		return isIPv6
	}
	return isIPv4
}

// insertBefore adds a rule ahead of another one, or at the end if that is nil.
func insertBefore(c *chain, next *Rule, text, comment string) Edit {
	return func(rs *Ruleset) *Ruleset {
		at := slices.Index(rs.rulesOf(c), next)
		if at < 0 {
			at = len(rs.rulesOf(c))
		}
		return rs.withRule(c, at, text, comment)
	}
}

func insertFirst(c *chain, text, comment string) Edit {
	return func(rs *Ruleset) *Ruleset { return rs.withRule(c, 0, text, comment) }
}

// AcceptFirstIn models an accept rule that a firewall program puts at the top of a chain of the event's table. It
// returns nil if there is no such chain, or if the rule would switch off a network policy.
func (e Event) AcceptFirstIn(chain string, c Class) Edit {
	if !e.Rule.TableHas(chain) || e.skipsGuard(e.Rule.chain.table.chains[chain], 0, c) {
		return nil
	}
	return insertFirst(e.Rule.chain.table.chains[chain], c.at(e).IPTablesMatches().String()+" -j ACCEPT", "")
}

// AcceptLastIn is AcceptFirstIn for the end of the chain.
func (e Event) AcceptLastIn(chain string, c Class) Edit {
	into := e.Rule.chain.table.chains[chain]
	if into == nil || e.skipsGuard(into, len(e.walk.ruleset.rulesOf(into)), c) {
		return nil
	}
	return insertBefore(into, nil, c.at(e).IPTablesMatches().String()+" -j ACCEPT", "")
}

// Without removes a rule, or makes a policy accept.
func Without(r *Rule) Edit {
	return func(rs *Ruleset) *Ruleset {
		rules, policy := rs.rulesOf(r.chain), rs.current(r.chain).policy
		if r.IsPolicy() {
			policy = r.chain.newPolicy("accept")
		}
		return rs.withChain(r.chain, slices.DeleteFunc(slices.Clone(rules), r.IsSameAs), policy)
	}
}

// IsSameAs reports whether two rules are one, or copies of one that an edit or an event has made.
func (r *Rule) IsSameAs(other *Rule) bool {
	return r.chain == other.chain && r.Position == other.Position
}

// ExceptFrom makes a rule pass over the packets from one address, as when that address leaves a list of banned ones.
func ExceptFrom(r *Rule, src netip.Addr) Edit {
	return func(rs *Ruleset) *Ruleset {
		rules := slices.Clone(rs.rulesOf(r.chain))
		if at := slices.IndexFunc(rules, r.IsSameAs); at >= 0 {
			narrowed := *rules[at]
			isOther := instruction(within(srcAddr, true, point(addrValue(src))))
			narrowed.instructions = slices.Insert(slices.Clone(narrowed.instructions), 0, isOther)
			rules[at] = &narrowed
		}
		return rs.withChain(r.chain, rules, rs.current(r.chain).policy)
	}
}

// Delete returns the change that deletes the rule. It is zero for a policy, and for a rule that could not be put back.
func (e Event) Delete() Change {
	r := e.Rule
	if r.IsPolicy() || r.Position < 0 || !r.chain.table.isWritable() || !isPlain(r.Chain) {
		return Change{}
	}
	rules := e.walk.ruleset.rulesOf(r.chain)
	at := slices.IndexFunc(rules, r.IsSameAs)
	if r.Backend == NFTables {
		return e.nftDelete(rules[at+1:])
	}
	if r.Family == "bridge" && r.chain.policy == nil && at == len(rules)-1 {
		return Change{} // It stands for the chain's policy.
	}
	var words []phrase.Text
	for rest := r.source; rest != ""; rest = strings.TrimLeft(rest, " \t") {
		word, after, _, ok := cutWord(rest)
		if !ok {
			return Change{}
		}
		words, rest = append(words, phrase.Command("%s", word)), after
	}
	tool, rule := r.chain.table.command(), phrase.Join(" ", words...)
	return Change{
		Command: phrase.F("%s -D %s %s", tool, r.Chain, rule),
		Undo:    phrase.F("%s -I %s %d %s", tool, r.Chain, at+1, rule),
		Edit:    Without(r),
	}
}

func (e Event) nftDelete(later []*Rule) Change {
	r := e.Rule
	text := r.Text()
	if r.Handle == 0 || strings.Contains(text, `{"`) || strings.Contains(text, "... ") {
		return Change{} // The text is not whole, so nft could not read it back.
	}
	undo := phrase.Command("nft add rule %s %s", r.chain.nftName(), text)
	if len(later) > 0 {
		undo = phrase.Command("nft insert rule %s position %d %s", r.chain.nftName(), later[0].Handle, text)
	}
	return Change{phrase.F("nft delete rule %s handle %d", r.chain.nftName(), r.Handle), undo, Without(r)}
}

// Insert returns the change that puts an iptables rule, such as "-s 10.0.0.0/8 -j MASQUERADE", at the top of a built-in
// chain. The model reads the same text that the command has.
func (rs *Ruleset) Insert(v6 bool, table string, hook Hook, rule phrase.Text) Change {
	return rs.add(v6, table, hook, rule, true)
}

// Append is Insert for the end of the chain.
func (rs *Ruleset) Append(v6 bool, table string, hook Hook, rule phrase.Text) Change {
	return rs.add(v6, table, hook, rule, false)
}

func (rs *Ruleset) add(v6 bool, name string, hook Hook, rule phrase.Text, first bool) Change {
	family, verb, chainName := "ip", "-A", strings.ToUpper(hook.String())
	if v6 {
		family = "ip6"
	}
	if first {
		verb = "-I"
	}
	_, t := rs.withIPTablesTable(family, name)
	return Change{
		Command: phrase.F("%s %s %s %s", t.command(), phrase.Word(verb), chainName, rule),
		Undo:    phrase.F("%s -D %s %s", t.command(), chainName, rule),
		Edit: func(rs *Ruleset) *Ruleset {
			rs, t := rs.withIPTablesTable(family, name)
			c := t.chains[chainName]
			switch {
			case c == nil:
				return rs
			case first:
				return rs.withRule(c, 0, rule.String(), "")
			}
			return rs.withRule(c, len(rs.rulesOf(c)), rule.String(), "")
		},
	}
}

// withIPTablesTable finds a table of iptables. If there is none, it returns a copy that has an empty one.
func (rs *Ruleset) withIPTablesTable(family, name string) (*Ruleset, *table) {
	added := rs.newTable(IPTables, family, name)
	for _, t := range rs.tables {
		switch {
		case t.backend == NFTables || t.family != family:
		case t.name == name:
			return rs, t
		case added.backend == IPTables:
			added.backend, added.predatesNFT = t.backend, t.predatesNFT
		}
	}
	for hook := range Ingress {
		added.chain(strings.ToUpper(hook.String())).attach(hook, 0, name == "nat", "accept")
	}
	added.prepareHooks()
	next := *rs
	next.tables = append(slices.Clip(rs.tables), added)
	return &next, added
}
