package firewall

import (
	"regexp"
	"slices"
	"strings"

	"synpath/internal/starts"
)

// The programs that the fixes treat in a way of their own, as Event.Owner names them.
const (
	Calico    = "Calico"
	Docker    = "Docker"
	Fail2ban  = "fail2ban"
	Firewalld = "firewalld"
	KubeProxy = "kube-proxy"
	Libvirt   = "libvirt"
	OpenWrt   = "OpenWrt"
	Podman    = "Podman"
	Proxmox   = "Proxmox"
	Shorewall = "Shorewall"
	UFW       = "ufw"
)

// ownerNames are the prefixes of the tables, chains and comments that each program writes. The first match counts.
var ownerNames = []struct {
	owner                    string
	tables, chains, comments []string
}{
	{"kube-router", nil, []string{"KUBE-ROUTER-", "KUBE-POD-FW-", "KUBE-NWPLCY-"}, []string{"kube-router"}},
	{KubeProxy, []string{"kube-proxy"}, []string{"KUBE-"}, []string{"kubernetes "}},
	{Calico, []string{"calico"}, []string{"cali-"}, []string{"cali:"}},
	{"Cilium", nil, []string{"CILIUM_", "OLD_CILIUM_"}, []string{"cilium"}},
	{"flannel", []string{"flannel"}, []string{"FLANNEL-"}, []string{"flanneld"}},
	{"Weave", nil, []string{"WEAVE"}, nil},
	{Libvirt, []string{"libvirt"}, []string{"LIBVIRT_", "libvirt-"}, nil},
	{Docker, []string{"docker-"}, []string{"DOCKER"}, nil},
	{Podman, []string{"netavark"}, []string{"NETAVARK"}, nil},
	{"CNI portmap", []string{"cni_hostport"}, []string{"CNI-HOSTPORT-", "CNI-DN-"}, nil},
	{"CNI", []string{"cni_plugins"}, []string{"CNI-"}, nil},
	{Fail2ban, []string{"f2b-"}, []string{"f2b-", "fail2ban-"}, nil},
	{Firewalld, []string{"firewalld"}, nil, nil},
	{UFW, nil, []string{"ufw-", "ufw6-"}, nil},
	{Proxmox, []string{"proxmox-firewall"}, []string{"PVEFW-"}, nil},
	{OpenWrt, []string{"fw4"}, nil, []string{"!fw3", "!fw4"}},
	{"Istio", nil, []string{"ISTIO_"}, nil},
	{"Tailscale", nil, []string{"ts-input", "ts-forward", "ts-postrouting"}, nil},
}

// Owner names the program that wrote the rule, or returns "" if none is known.
func (e Event) Owner() string {
	r := e.Rule
	if r.Chain == "DOCKER-USER" || r.Chain == "CNI-ADMIN" || r.Position < 0 {
		return "" // these are left to the administrator
	}
	for _, o := range ownerNames {
		if starts.WithAny(r.Table, o.tables...) || starts.WithAny(r.Chain, o.chains...) ||
			starts.WithAny(r.comment, o.comments...) {
			return o.owner
		}
	}
	switch calledFrom := e.Chains()[:len(e.Jumps)]; {
	case r.chain == nil:
		return ""
	case e.IsNWFilter():
		return Libvirt
	case slices.ContainsFunc(calledFrom, func(chain string) bool { return strings.HasPrefix(chain, "PVEFW-") }):
		return Proxmox
	case r.Backend == NFTables:
		return ""
	case isShorewalls(r):
		return Shorewall
	case r.IsPolicy():
		return policyOwner(r)
	case isFirewallds(r):
		return Firewalld
	case r.chain.policy != nil:
		return bareRuleOwner(e)
	}
	return ""
}

// IsNWFilter reports whether the rule is part of the filter that libvirt puts on one guest's interface.
func (e Event) IsNWFilter() bool {
	return slices.ContainsFunc(e.Chains(), func(chain string) bool {
		return starts.WithAny(chain, "libvirt-I-", "libvirt-O-", "libvirt-in", "libvirt-out", "libvirt-host-in")
	})
}

// calicoPolicyChain matches Calico's chains for a policy, a profile, a group of policies, or one endpoint.
var calicoPolicyChain = regexp.MustCompile(`^(filter-)?cali-(pi|po|pri|pro|gi|go|tw|fw|th|fh|thfw|fhfw)-`)

// EnforcesPolicy reports whether the rule enforces a Kubernetes network policy. The plug-ins also drop packets for other
// reasons, such as an unknown interface or a false source.
func (e Event) EnforcesPolicy() bool {
	switch r := e.Rule; e.Owner() {
	case Calico:
		return calicoPolicyChain.MatchString(r.Chain) && !hasAny(r.Text(), []string{"INVALID", "ct state invalid", "encapped"})
	case "kube-router":
		return starts.WithAny(r.Chain, "KUBE-POD-FW-", "KUBE-NWPLCY-") && !strings.Contains(r.Text(), "INVALID")
	case "Weave":
		return strings.HasPrefix(r.Chain, "WEAVE-NPC") || r.source == "-o weave -j DROP"
	}
	return false
}

// IsOfCluster reports whether kube-proxy or a network plug-in wrote the rule. They undo any change to it within seconds.
func (e Event) IsOfCluster() bool {
	return slices.Contains([]string{KubeProxy, Calico, "Cilium", "Weave", "kube-router"}, e.Owner())
}

// HasCopyInOtherBackend reports whether both iptables-legacy and iptables-nft have the rule's chain.
func (e Event) HasCopyInOtherBackend() bool {
	r := e.Rule
	return r.Backend != NFTables && slices.ContainsFunc(e.walk.ruleset.tables, func(t *table) bool {
		isOther := t.backend != r.Backend && t.backend != NFTables
		return isOther && t.family == r.Family && t.name == r.Table && t.chains[r.Chain] != nil
	})
}

// policyOwner knows the programs that set a policy of DROP.
func policyOwner(r *Rule) string {
	switch {
	case r.Table != "filter":
		return ""
	case r.TableHas("ufw-user-input") || r.TableHas("ufw6-user-input"):
		return UFW
	case r.TableHas("forwarding_rule") && r.TableHas("input_rule"):
		return OpenWrt
	case r.chain.hook == Forward && r.TableHas("DOCKER"):
		return Docker
	}
	return ""
}

// isShorewalls holds for every rule of a table that Shorewall has loaded, since it replaces the whole table.
func isShorewalls(r *Rule) bool { return r.TableHas("shorewall") || r.TableHas("shorewall6") }

// isFirewallds recognises the chains of firewalld's iptables back end, and its own rules in the built-in ones.
func isFirewallds(r *Rule) bool {
	if !r.TableHas("OUTPUT_direct") && !r.TableHas("INPUT_direct") {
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

// The rules that Docker puts in a built-in chain. %s stands for one of its bridges.
var dockerBareRules = regexp.MustCompile(strings.ReplaceAll(
	`! -o %s (.* )?-j MASQUERADE|^-d \S+ ! -i %s (-p \w+ -m \w+ --dport \d+ )?-j DROP$|^-i %s -o %s -j DROP$`,
	"%s", `(docker0|docker_gwbridge|br-[0-9a-f]{12})`))

// bareRuleOwner recognises the rules that programs put in a built-in chain with no comment. Any other rule that merely
// names such a program's interface is the administrator's.
func bareRuleOwner(e Event) string {
	r := e.Rule
	opts, _ := splitOptions(r.source)
	out, _ := opts.find("-o")
	guardsLoopback := r.Table == "raw" && strings.HasPrefix(r.source, "-d 127.") && strings.Contains(r.source, "! -i lo -p ")
	isForwardRule := r.Table == "filter" && strings.HasPrefix(r.source, "-d ")
	switch {
	case strings.HasPrefix(opts.value("--match-set"), "f2b-"):
		return Fail2ban
	case guardsLoopback || (dockerBareRules.MatchString(r.source) && !isForwardRule):
		return Docker
	case r.source == "-o weave -j DROP" || (e.Kind == Masquerade && out.negated && out.arg(0) == "weave"):
		return "Weave"
	case e.Kind == Reject && isOldLibvirtReject(r.source):
		return Libvirt
	}
	return ""
}

// isOldLibvirtReject recognises the rules of libvirt before 5.1, which had no chains of its own.
func isOldLibvirtReject(rule string) bool {
	words := strings.Fields(rule)
	return len(words) == 6 && strings.HasPrefix(words[1], "virbr") && words[5] == "icmp-port-unreachable"
}
