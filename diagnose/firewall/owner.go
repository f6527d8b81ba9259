package firewall

import (
	"strings"

	"synpath/internal/starts"
)

// owner tells how a program names what it writes. All but the interfaces are prefixes.
type owner struct {
	name                     string
	tables, chains, comments []string
	// ifaces are the prefixes of its interfaces, for the bare rules that it puts in the built-in chains.
	ifaces []string
}

func owners() []owner {
	return []owner{
		{name: "kube-router", chains: []string{"KUBE-ROUTER-", "KUBE-POD-FW-", "KUBE-NWPLCY-"},
			comments: []string{"kube-router"}},
		{name: "kube-proxy", tables: []string{"kube-proxy"}, chains: []string{"KUBE-"}, comments: []string{"kubernetes "}},
		{name: "Calico", tables: []string{"calico"}, chains: []string{"cali-"}, comments: []string{"cali:"}},
		{name: "Cilium", chains: []string{"CILIUM_", "OLD_CILIUM_"}, comments: []string{"cilium"}},
		{name: "flannel", tables: []string{"flannel"}, chains: []string{"FLANNEL-"}, comments: []string{"flanneld"}},
		{name: "Weave", chains: []string{"WEAVE"}, ifaces: []string{"weave"}},
		{name: "libvirt", tables: []string{"libvirt"}, chains: []string{"LIBVIRT_", "libvirt-"}},
		{name: "Docker", tables: []string{"docker-"}, chains: []string{"DOCKER"}, ifaces: []string{"docker0", "docker_gwbridge"}},
		{name: "Podman", tables: []string{"netavark"}, chains: []string{"NETAVARK"}},
		{name: "CNI portmap", tables: []string{"cni_hostport"}, chains: []string{"CNI-HOSTPORT-", "CNI-DN-"}},
		{name: "CNI", tables: []string{"cni_plugins"}, chains: []string{"CNI-"}},
		{name: "firewalld", tables: []string{"firewalld"}},
		{name: "ufw", chains: []string{"ufw-", "ufw6-"}},
		{name: "fail2ban", tables: []string{"f2b-"}, chains: []string{"f2b-", "fail2ban-"}},
		{name: "Istio", chains: []string{"ISTIO_"}},
		{name: "Tailscale", chains: []string{"ts-input", "ts-forward", "ts-postrouting"}},
	}
}

// Owner names the program that wrote the rule: "libvirt", "Docker", "kube-proxy", "flannel", "Calico", "Weave",
// "Cilium", "firewalld", "ufw", "kube-router" and others, or "" if none is known.
func (e Event) Owner() string {
	r := e.Rule
	if r.Chain == "DOCKER-USER" || r.Chain == "CNI-ADMIN" {
		return "" // these are left to the administrator
	}
	for _, o := range owners() {
		if starts.WithAny(r.Table, o.tables...) || starts.WithAny(r.Chain, o.chains...) ||
			starts.WithAny(r.comment, o.comments...) {
			return o.name
		}
	}
	switch {
	case r.chain == nil || r.Backend == NFTables:
		return ""
	case r.IsPolicy():
		return policyOwner(r.chain)
	case isFirewallds(r):
		return "firewalld"
	case r.chain.policy != nil:
		return bareRuleOwner(e)
	}
	return ""
}

// policyOwner knows the two programs that set a policy of DROP.
func policyOwner(c *chain) string {
	has := func(name string) bool { return c.table.chains[name] != nil }
	switch {
	case c.table.name != "filter":
		return ""
	case has("ufw-user-input") || has("ufw6-user-input"):
		return "ufw"
	case c.hook == Forward && has("DOCKER"):
		return "Docker"
	}
	return ""
}

// isFirewallds recognises the chains of firewalld's iptables back end, and its own rules in the built-in ones.
func isFirewallds(r *Rule) bool {
	t := r.chain.table
	if t.chains["OUTPUT_direct"] == nil && t.chains["INPUT_direct"] == nil {
		return false
	}
	if r.chain.policy == nil {
		return starts.WithAny(r.Chain, "IN_", "FWD_", "FWDI_", "FWDO_", "OUT_", "PRE_", "POST_", "INPUT_", "FORWARD_", "OUTPUT_",
			"PREROUTING_", "POSTROUTING_", "RFC3964_")
	}
	return starts.WithAny(r.source, "-j REJECT --reject-with icmp-host-prohibited",
		"-j REJECT --reject-with icmp6-adm-prohibited",
		"-m conntrack --ctstate INVALID -j DROP", "-m rpfilter ")
}

// bareRuleOwner recognises the rules that programs put in a built-in chain with no comment. Any other rule that merely
// names such a program's interface is the administrator's.
func bareRuleOwner(e Event) string {
	opts, _ := splitOptions(e.Rule.source)
	if strings.HasPrefix(opts.value("--match-set"), "f2b-") {
		return "fail2ban"
	}
	out, _ := opts.find("-o")
	for _, o := range owners() {
		ownsIface := starts.WithAny(out.arg(0), o.ifaces...) ||
			(o.name == "Docker" && isDockerBridge(out.arg(0), e.Rule.chain.table))
		if ownsIface && ((e.Kind == Masquerade && out.negated) || (o.name == "Weave" && e.Rule.source == "-o weave -j DROP")) {
			return o.name
		}
	}
	return ""
}

func isDockerBridge(name string, t *table) bool {
	id, found := strings.CutPrefix(name, "br-")
	return found && len(id) == 12 && strings.Trim(id, "0123456789abcdef") == "" && t.chains["DOCKER"] != nil
}
