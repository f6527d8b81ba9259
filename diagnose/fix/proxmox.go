package fix

import (
	"regexp"
	"slices"
	"strings"

	"synpath/diagnose/firewall"
	"synpath/internal/phrase"
)

// proxmoxChain matches the chain of the host, or of a guest's interface: tap for a virtual machine, veth for a container.
var proxmoxChain = regexp.MustCompile(`^(?:PVEFW-HOST|(tap|veth)(\d+)i\d+)-(IN|OUT)$`)

func (b blocked) proxmox() bool {
	c, chains, text := b.class, b.stop.Chains(), b.stop.Rule.Text()
	if strings.Contains(text, "--mac-source") || strings.Contains(text,
		"ipfilter") || b.stop.Rule.Family == "bridge" && b.stop.Rule.Tool() != "nft" {
		b.finding.AddAdvice("Proxmox lets a guest send only from its own MAC and addresses. " +
			"Add the address to the guest's ipfilter set, " +
			"or turn off the MAC filter under the guest's Firewall, Options.")
		return true
	}
	at := slices.IndexFunc(chains, proxmoxChain.MatchString)
	// These checks come before the user's rules.
	isBuiltIn := strings.Contains(text, "INVALID") || slices.ContainsFunc(chains, func(chain string) bool {
		return chain == "PVEFW-blacklist" || chain == "PVEFW-smurfs" || chain == "PVEFW-tcpflags"
	})
	if at >= 0 && !isBuiltIn && b.isForOnePort() {
		parts := proxmoxChain.FindStringSubmatch(chains[at])
		path := phrase.F("/nodes/localhost/firewall/rules")
		if kind := map[string]phrase.Word{"tap": "qemu", "veth": "lxc"}[parts[1]]; kind != "" {
			path = phrase.F("/nodes/localhost/%s/%s/firewall/rules", kind, parts[2])
		}
		c.Translated = false
		rule := phrase.Join(" ", phrase.F("--source %s --dest %s", firewall.PrefixText(c.Src), firewall.PrefixText(c.Dst)),
			firewall.Option("--proto %s", protoWord(c)), firewall.Option("--dport %d", c.DstPort))
		change := firewall.Change{
			Command: phrase.F("pvesh create %s --enable 1 --type %s --action ACCEPT %s",
				path, phrase.Word(strings.ToLower(parts[3])), rule),
			Undo: phrase.F("pvesh delete %s/0", path), // A new rule is the first.
			Edit: b.stop.AcceptFirstIn(chains[at], c),
		}
		if b.offer(change, phrase.Text{}, "Allow it in the Proxmox firewall, which takes up to ten seconds to follow.") {
			return true
		}
	}
	b.finding.AddAdvice("Allow this traffic in the Proxmox firewall of the guest or of the node. " +
		"Proxmox undoes changes to its chains.")
	return true
}
