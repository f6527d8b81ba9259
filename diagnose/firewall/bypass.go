package firewall

import (
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"strings"

	"synpath/internal/netfacts"
	"synpath/internal/phrase"
	"synpath/internal/starts"
)

// Bypass returns the command of Exempt, or "".
func (e Event) Bypass(c Class) string { return e.Exempt(c).Command.String() }

// Exempt returns the change that lets a class of packets past the event: past a drop, reject or policy, or past a
// rewrite untranslated. It is zero if no command is safe: in a table that the host's tools must not change, where the
// new rule would switch off a network policy, and for a class that is every packet.
func (e Event) Exempt(c Class) Change {
	if e.Rule.Backend == NFTables {
		return e.exemptIn(e.Rule.chain, c) // An accept in another table would not help.
	}
	return e.exemptIn(e.baseChain(), c) // Programs rewrite their own chains whole.
}

// ExemptIn is Exempt with the new rule in another chain that the packet has passed, such as DOCKER-USER.
func (e Event) ExemptIn(chain string, c Class) Change {
	if !slices.Contains(e.Entered(), chain) {
		return Change{}
	}
	return e.exemptIn(e.Rule.chain.table.chains[chain], c)
}

func (e Event) exemptIn(into *chain, c Class) Change {
	t := into.table
	if c = c.at(e); !c.fits(t.family) || !t.isWritable() || !isPlain(into.name) {
		return Change{}
	}
	rules, at, verdict := e.walk.ruleset.rulesOf(into), 0, "RETURN"
	if e.Kind > Masquerade {
		at, verdict = e.acceptPosition(into), "ACCEPT"
		if e.skipsGuard(into, at, c) {
			return Change{}
		}
	}
	if t.backend == NFTables {
		return nftAccept(into, rules, at, c)
	}
	matches := c.IPTablesMatches()
	if t.family == "bridge" {
		matches = c.ebtablesMatches()
	}
	rule := phrase.F("%s -j %s", matches, phrase.Word(verdict))
	change := Change{Undo: phrase.F("%s -D %s %s", t.command(), into.name, rule)}
	switch at {
	case 0:
		change.Command = phrase.F("%s -I %s %s", t.command(), into.name, rule)
		change.Edit = insertFirst(into, rule.String(), "")
	case len(rules):
		change.Command = phrase.F("%s -A %s %s", t.command(), into.name, rule)
		change.Edit = insertBefore(into, nil, rule.String(), "")
	default:
		change.Command = phrase.F("%s -I %s %d %s", t.command(), into.name, at+1, rule)
		change.Edit = insertBefore(into, rules[at], rule.String(), "")
	}
	return change
}

// nftAccept gives the new rule a comment, by which the undo finds its handle.
func nftAccept(into *chain, rules []*Rule, at int, c Class) Change {
	model := c.IPTablesMatches().String() + " -j ACCEPT"
	comment := fmt.Sprintf("synpath%08x", crc32.ChecksumIEEE([]byte(model))) // Each class gets its own.
	name, rule := into.nftName(), phrase.F("%s accept comment %s", c.nftMatches(), comment)
	change := Change{
		Undo: phrase.F(`nft delete rule %s handle "$(nft -a list chain %s | sed -n 's/.*"%s" # handle //p')"`,
			name, name, comment),
	}
	switch {
	case at == 0:
		change.Command, change.Edit = phrase.F("nft insert rule %s %s", name, rule), insertFirst(into, model, comment)
	case at == len(rules):
		change.Command, change.Edit = phrase.F("nft add rule %s %s", name, rule), insertBefore(into, nil, model, comment)
	case rules[at].Handle != 0:
		change.Command = phrase.F("nft insert rule %s position %d %s", name, rules[at].Handle, rule)
		change.Edit = insertBefore(into, rules[at], model, comment)
	default:
		return Change{}
	}
	return change
}

// acceptPosition returns the index for an accept rule. It is just ahead of the rule that leads to the drop, so that the
// earlier rules still apply. If none of those can drop a packet, it is the top, which needs no rule number.
func (e Event) acceptPosition(into *chain) int {
	rs := e.walk.ruleset
	rules := rs.rulesOf(into)
	at := slices.IndexFunc(rules, e.passesThrough)
	if at < 0 {
		// The packet left this chain, so the new rule must come before a final return.
		if at = len(rules); at > 0 && rules[at-1].source == "-j RETURN" {
			at--
		}
	}
	mayDrop := func(r *Rule) bool { return r.mayDrop() || isPolicyChain(r.Chain) }
	if !slices.ContainsFunc(rules[:at], func(r *Rule) bool { return rs.reaches(r, mayDrop) }) {
		return 0
	}
	return at
}

// passesThrough reports whether a rule is the event's own, or a jump that led to it.
func (e Event) passesThrough(r *Rule) bool {
	return e.Rule.IsSameAs(r) || slices.ContainsFunc(e.Jumps, r.IsSameAs)
}

// isPolicyChain reports whether a chain is one by which a plug-in enforces Kubernetes network policy.
func isPolicyChain(name string) bool {
	return starts.WithAny(name, "cali-", "filter-cali-", "KUBE-ROUTER-", "KUBE-POD-FW-", "KUBE-NWPLCY-", "WEAVE-NPC", "AZURE-NPM")
}

// isServiceGuard reports whether a chain is one by which kube-proxy limits who reaches a Service's address.
func isServiceGuard(name string) bool {
	return name == "KUBE-IPVS-FILTER" || name == "KUBE-PROXY-FIREWALL" || name == "KUBE-SOURCE-RANGES-FIREWALL"
}

// skipsGuard reports whether an accept at an index of a chain would take a class of packets past a chain that must
// still see them.
func (e Event) skipsGuard(into *chain, at int, c Class) bool {
	rs := e.walk.ruleset
	skipped := rs.rulesOf(into)[at:]
	if base := e.baseChain(); base != into {
		// An accept ends the hook's chain too, from the jump that led here.
		rules := rs.rulesOf(base)
		leadsHere := func(r *Rule) bool {
			return rs.reaches(r, func(r *Rule) bool { return slices.Contains(r.targets(), into) })
		}
		skipped = slices.Concat(skipped, rules[slices.IndexFunc(rules, leadsHere)+1:])
	}
	// A policy may be added at any time, so pod traffic must pass its chains even if they drop nothing today.
	mayBePodTraffic := e.Hook == Forward || netfacts.IfaceIs(e.Packet.In, netfacts.PodLink|netfacts.PodBridge)
	inPolicy := func(r *Rule) bool { return isPolicyChain(r.Chain) }
	inGuard := func(r *Rule) bool { return inPolicy(r) || isServiceGuard(r.Chain) }
	return slices.ContainsFunc(skipped, func(r *Rule) bool {
		return (mayBePodTraffic && rs.reaches(r, inPolicy)) || (rs.reaches(r, inGuard) && e.mayBeDroppedBy(r, c))
	})
}

// mayBeDroppedBy sends a packet of the class through one rule, and the chains that it calls.
func (e Event) mayBeDroppedBy(r *Rule, c Class) bool {
	sample := func(p netip.Prefix, port uint16, seen netip.AddrPort) netip.AddrPort {
		if p.IsValid() && !p.Contains(seen.Addr()) {
			return netip.AddrPortFrom(p.Addr(), port)
		}
		return netip.AddrPortFrom(seen.Addr(), port)
	}
	src, dst := sample(c.Src, c.SrcPort, e.Packet.Src), sample(c.Dst, c.DstPort, e.Packet.Dst)
	w := &walker{ruleset: e.walk.ruleset, hook: e.Hook, v6: dst.Addr().Is6(), record: &walkRecord{}}
	w.Src, w.Dst, w.Proto, w.Network = src, dst, c.Proto, e.walk.network
	state := packetState{src: src, dst: dst, in: e.Packet.In, out: e.Packet.Out, tracking: tracked,
		mark: mark{bits: e.Packet.Mark}}
	if c.Established {
		state.conn = Established
	}
	run := chainRun{walker: w, rule: r}
	run.runRule([]branch{{packetState: state}})
	return len(w.ended) > 0
}

// reaches reports whether a rule, or any rule in the chains that it may call, passes a test.
func (rs *Ruleset) reaches(from *Rule, wanted func(*Rule) bool) bool {
	if wanted(from) {
		return true
	}
	visited := map[*chain]bool{}
	for pending := from.targets(); len(pending) > 0; pending = pending[1:] {
		if c := pending[0]; !visited[c] {
			visited[c] = true
			for _, r := range rs.rulesOf(c) {
				if wanted(r) {
					return true
				}
				pending = append(pending, r.targets()...)
			}
		}
	}
	return false
}

// actions returns a rule's instructions, with those of its verdict maps.
func (r *Rule) actions() []instruction {
	actions := slices.Clip(r.instructions)
	for _, i := range r.instructions {
		if l, isMap := i.(*lookup); isMap {
			for _, element := range l.set.elements {
				actions = append(actions, element.verdict)
			}
		}
	}
	return actions
}

func (r *Rule) targets() (chains []*chain) {
	for _, action := range r.actions() {
		if j, isJump := action.(jump); isJump {
			chains = append(chains, j.to)
		}
	}
	return chains
}

func (r *Rule) mayDrop() bool {
	return slices.ContainsFunc(r.actions(), func(action instruction) bool {
		switch action := action.(type) {
		case verdict:
			return action == drop || action == queue || action == unreadable
		case reject:
			return true
		}
		return false
	})
}

// isWritable reports whether the tool that printed the table may also change it.
func (t *table) isWritable() bool {
	return !t.locked && isPlain(t.family) && isPlain(t.name) && (t.backend != NFTables || !t.isCompat())
}

// isCompat reports whether iptables-nft or ebtables-nft made a table that only nft has printed. After nft has added a
// rule to such a table, those tools may refuse to read it.
func (t *table) isCompat() bool {
	hasBuiltInName := func(c *chain) bool { return c.name == strings.ToUpper(c.hook.String()) }
	switch {
	case t.backend != NFTables || t.refusedByIPTables || !slices.ContainsFunc(t.hooked, hasBuiltInName):
		return false
	case t.family == "bridge":
		return slices.Contains([]string{"filter", "nat", "broute"}, t.name)
	}
	isIP := t.family == "ip" || t.family == "ip6"
	return isIP && slices.Contains([]string{"filter", "nat", "mangle", "raw", "security"}, t.name)
}

// Tool names the program with which the rule is changed: "iptables", "ip6tables", "ebtables" or "nft".
func (r *Rule) Tool() string {
	if r.Backend != NFTables || r.chain.table.isCompat() {
		return toolOf(r.Family)
	}
	return "nft"
}

func toolOf(family string) string {
	if family == "bridge" {
		return "ebtables"
	}
	return family + "tables"
}

// command returns the start of a command for a table of iptables or ebtables. It names the back end where the plain
// program may be the other one.
func (t *table) command() phrase.Text {
	tool := toolOf(t.family)
	hasLegacy := slices.ContainsFunc(t.ruleset.tables, func(other *table) bool { return other.backend == IPTablesLegacy })
	switch {
	case t.backend == IPTablesLegacy && !t.predatesNFT:
		tool += "-legacy"
	case t.backend == IPTablesNFT && (hasLegacy || t.family == "bridge"):
		tool += "-nft"
	}
	switch t.name {
	case "filter":
		return phrase.Words(tool)
	case "nat", "raw", "mangle":
		return phrase.Words(tool + " -t " + t.name)
	}
	return phrase.F("%s -t %s", phrase.Word(tool), t.name)
}

func (c *chain) nftName() phrase.Text {
	return phrase.F("%s %s %s", c.table.family, c.table.name, c.name)
}
