package fix

import (
	"slices"
	"strings"

	"synpath/diagnose/firewall"
	"synpath/internal/phrase"
)

// firewalld uses a rich rule for traffic to the host. Zones have no rules for forwarded traffic, so that needs a direct rule
// with the iptables back end, and a policy with nftables. Policies came in version 0.9, and priorities in 0.7.
func (b blocked) firewalld() bool {
	b.class.Translated = false // firewalld accepts all translated connections by itself.
	zone, policy := b.firewalldChains()
	isNFT := b.stop.Rule.Backend == firewall.NFTables
	var done bool
	switch c := b.class; {
	case !c.Src.IsValid() || c.SrcPort != 0 || c.Established:
	case policy.name != "":
		done = b.addRichRule(policy, phrase.Command("--policy=%s", policy.name), "policy")
	case zone.name == "":
	case b.stop.Hook == firewall.Input:
		b.finding.AddEvidence("firewalld handles the packet in its zone %s.", zone.name)
		done = b.addRichRule(zone, phrase.Command("--zone=%s", zone.name), "zone")
	case b.stop.Hook == firewall.Forward && !isNFT:
		done = b.addDirectRule()
	case b.stop.Hook == firewall.Forward && slices.ContainsFunc(b.stop.Entered(), isPolicyDispatch):
		done = b.addPolicy(zone)
	}
	if pods := b.Trace.PodPrefix(b.stop.Packet.Src.Addr()); pods.IsValid() && b.stop.Hook == firewall.Forward {
		b.finding.AddAdvice("Pods need more than this one flow. On every node, put the pod range in the trusted zone: "+
			"firewall-cmd --zone=trusted --add-source=%s, and again with --permanent. Pods can then reach all the node's ports.",
			pods)
	} else if !done {
		b.finding.AddAdvice("Allow this traffic in firewalld. Opening a port covers only requests to the host itself.")
	}
	return done
}

func isPolicyDispatch(chain string) bool { return strings.HasPrefix(chain, "filter_FORWARD_POLICIES") }

// firewalldChain is the main chain of a zone or a policy.
type firewalldChain struct{ chain, name string }

// firewalldChains returns the packet's zone, and the policy that holds the rule. Either may be zero. The zone's chain may
// have returned before the reject, as it does from version 2 on, and before 1.0.
func (b blocked) firewalldChains() (zone, policy firewalldChain) {
	r := b.stop.Rule
	for _, chain := range b.stop.Entered() {
		kind, name, _ := strings.Cut(strings.TrimPrefix(chain, "filter_"), "_")
		isPart := func(suffix string) bool {
			return strings.HasSuffix(name, suffix) && r.TableHas(strings.TrimSuffix(chain, suffix))
		}
		if !slices.Contains([]string{"IN", "FWD", "FWDI", "OUT"}, kind) ||
			slices.ContainsFunc([]string{"_pre", "_log", "_deny", "_allow", "_post"}, isPart) {
			continue
		}
		name, isPolicy := strings.CutPrefix(name, "policy_")
		if r.Backend != firewall.NFTables { // Here a policy has no prefix, but only a zone has chains at both hooks.
			isPolicy = !r.TableHas("IN_"+name) || !r.TableHas("FWD_"+name) && !r.TableHas("FWDI_"+name)
		}
		switch {
		case !isPolicy && zone.name == "":
			zone = firewalldChain{chain, name}
		case isPolicy && (slices.Contains(b.stop.Chains(), chain) || b.stop.Rule.Chain == chain):
			policy = firewalldChain{chain, name}
		}
	}
	return zone, policy
}

// richRule returns the quoted rule that accepts the class.
func (b blocked) richRule(priority int) phrase.Text {
	c := b.class
	var to, what phrase.Text
	if b.stop.Hook != firewall.Input && c.Dst.IsValid() {
		to = phrase.F("destination address=%s", firewall.PrefixText(c.Dst))
	}
	if what = firewall.Option("protocol value=%d", c.Proto); c.DstPort != 0 {
		what = phrase.F("port port=%d protocol=%s", c.DstPort, protoWord(c))
	}
	from := phrase.F("family=%s source address=%s", phrase.Word(byVersion(c, "ipv4", "ipv6")), firewall.PrefixText(c.Src))
	return phrase.F("'rule %s accept'", phrase.Join(" ", firewall.Option("priority=%d", priority), from, to, what))
}

// nowAndPermanently changes the running and the permanent configuration. A reload would undo other runtime settings.
func nowAndPermanently(args phrase.Text) phrase.Text {
	return phrase.F("firewall-cmd %s && firewall-cmd --permanent %s", args, args)
}

// firstPriority is the priority of the rich rules that firewalld tries first.
const firstPriority = -32768

func (b blocked) addRichRule(in firewalldChain, where phrase.Text, kind phrase.Word) bool {
	var priority int
	var edit firewall.Edit
	switch pre := in.chain + "_pre"; {
	case b.stop.Rule.Chain == pre:
		priority, edit = firstPriority, b.stop.AcceptFirstIn(pre, b.class)
	case b.stop.Rule.TableHas(pre):
		priority, edit = -1, b.stop.AcceptLastIn(pre, b.class)
	case b.stop.Rule.TableHas(in.chain + "_allow"):
		edit = b.stop.AcceptLastIn(in.chain+"_allow", b.class)
	default:
		edit = b.stop.AcceptLastIn(in.chain, b.class)
	}
	rule := b.richRule(priority)
	change := firewall.Change{
		Command: nowAndPermanently(phrase.F("%s --add-rich-rule=%s", where, rule)),
		Undo:    nowAndPermanently(phrase.F("%s --remove-rich-rule=%s", where, rule)),
		Edit:    edit,
	}
	return b.offer(change, phrase.Text{}, "Allow it in firewalld's %s %s, from %s.",
		kind, in.name, firewall.PrefixText(b.class.Src))
}

func (b blocked) addDirectRule() bool {
	rule := phrase.F("%s filter FORWARD 0 %s -j ACCEPT",
		phrase.Word(byVersion(b.class, "ipv4", "ipv6")), b.class.IPTablesMatches())
	change := firewall.Change{
		Command: nowAndPermanently(phrase.F("--direct --add-rule %s", rule)),
		Undo:    nowAndPermanently(phrase.F("--direct --remove-rule %s", rule)),
		Edit:    b.stop.AcceptLastIn("FORWARD_direct", b.class),
	}
	return b.offer(change, phrase.Text{}, "Let firewalld forward it. Opening a port does nothing for forwarded traffic.")
}

func (b blocked) addPolicy(zone firewalldChain) bool {
	number := b.Rules().FreeNumber("policy_synpath-")
	add := func(setting phrase.Text) phrase.Text {
		return phrase.F("firewall-cmd --permanent --policy=synpath-%d --add-%s", number, setting)
	}
	var bind, unbind phrase.Text
	if in := b.stop.Packet.In; b.isBetweenUnassignedLinks() && in != "" {
		bind = phrase.Command("firewall-cmd --permanent --zone=%s --add-interface=%s", zone.name, in)
		unbind = phrase.Command("firewall-cmd --permanent --zone=%s --remove-interface=%s", zone.name, in)
		// A reload keeps the interfaces that the running zones have.
		unbind = phrase.Command("%s && firewall-cmd --zone=%s --remove-interface=%s", unbind, zone.name, in)
	}
	reload := phrase.F("firewall-cmd --reload")
	change := firewall.Change{
		Command: phrase.Join(" && ", phrase.F("firewall-cmd --runtime-to-permanent"),
			phrase.F("firewall-cmd --permanent --new-policy=synpath-%d", number),
			add(phrase.F("ingress-zone=ANY")), add(phrase.F("egress-zone=ANY")), add(phrase.F("rich-rule=%s", b.richRule(0))),
			bind, reload),
		Undo: phrase.Join(" && ", phrase.F("firewall-cmd --permanent --delete-policy=synpath-%d", number), unbind, reload),
		Edit: b.stop.AcceptFirstIn(zone.chain, b.class),
	}
	sideEffect := phrase.F("A new policy needs a reload, so this first makes firewalld's runtime settings permanent.")
	return b.offer(change, sideEffect,
		"Let firewalld forward it, by a new policy. Opening a port does nothing for forwarded traffic.")
}

// isBetweenUnassignedLinks reports whether firewalld 2 gives the packet to the default zone because no zone lists either of its
// interfaces. It applies no policy to such a packet, so the fix lists one of them in the zone that it is in anyway.
func (b blocked) isBetweenUnassignedLinks() bool {
	return slices.ContainsFunc(append(slices.Clip(b.stop.Jumps), b.stop.Rule), func(r *firewall.Rule) bool {
		return r.Chain == "filter_FORWARD_POLICIES" && !strings.Contains(r.Text(), "ifname") && !strings.Contains(r.Text(),
			"addr ")
	})
}
