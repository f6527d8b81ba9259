package fix

import (
	"strings"

	"synpath/diagnose/describe"
	"synpath/diagnose/firewall"
	"synpath/internal/phrase"
	"synpath/internal/starts"
)

// The programs of a cluster write their rules again within seconds, so no rule is offered to get around them.

func (b blocked) plugin() bool {
	f, owner, p := b.finding, phrase.Word(b.stop.Owner()), b.stop.Packet
	switch {
	case b.stop.EnforcesPolicy():
		f.AddAdvice("%s enforces network policy with this rule. Add or change a NetworkPolicy so that %s may reach %s.",
			owner, describe.IP(b.Trace.Network, p.Src.Addr()), describe.IP(b.Trace.Network, p.Dst.Addr()))
		f.AddCheck(nil, phrase.F("kubectl get networkpolicies -A"), "List the policies.")
	case b.dropsInvalid():
		b.adviseInvalid()
	default:
		f.AddNext("%s writes this rule, and it is not part of a network policy. Read the log of %s on %s.", owner, owner, b.Name)
	}
	return true
}

func (b blocked) dropsInvalid() bool {
	return strings.Contains(strings.ToLower(b.stop.Rule.Text()), "invalid")
}

func (b blocked) adviseInvalid() {
	b.finding.AddAdvice("The rule drops what conntrack calls invalid. Check that both directions of the flow pass %s.", b.Name)
}

func (b blocked) calico() bool {
	f, text := b.finding, b.stop.Rule.Text()
	switch {
	case strings.Contains(text, "Unknown interface") && b.stop.HasCopyInOtherBackend():
		b.removeOldBackend()
	case strings.Contains(text, "Unknown interface"):
		f.AddNext("Calico has not set up this pod's interface, and drops all its packets. "+
			"Check that calico-node on %s is ready, "+
			"and read its log.", b.Name)
	case strings.Contains(text, "non-Calico hosts") || strings.Contains(text, "non-whitelisted") || strings.Contains(text,
		"non-allowed"):
		f.AddAdvice("Calico takes tunnel packets only from the addresses that it knows for its nodes, and %s is not one. "+
			"Set the nodes' address detection (IP_AUTODETECTION_METHOD) to the interface that they send from.",
			b.stop.Packet.Src.Addr())
	case strings.Contains(text, "encapped"):
		f.AddAdvice("Calico drops tunnel packets that a pod sends. Allow them with allowVXLANPacketsFromWorkloads or " +
			"allowIPIPPacketsFromWorkloads in the FelixConfiguration.")
	default:
		return b.plugin()
	}
	return true
}

// removeOldBackend is for rules that a plug-in left behind when it moved between iptables-legacy and iptables-nft.
func (b blocked) removeOldBackend() {
	backend := phrase.Word(b.stop.Rule.Backend)
	b.finding.AddEvidence("Calico has rules in both iptables-legacy and iptables-nft, and a packet must pass both. "+
		"Those in %s do not know this pod, so they are left from an earlier run.", backend)
	b.finding.AddAdvice("Make sure that Calico uses one back end (iptablesBackend), and restart %s to clear the other.", b.Name)
	if len(b.stop.Jumps) > 0 {
		entry := b.stop
		entry.Rule, entry.Jumps = b.stop.Jumps[0], nil
		fix := Rules(b.Namespace, entry.Delete())
		fix.IsWide, fix.Lasting = true, true
		b.finding.AddFix(fix, "Stop sending packets through the old rules in %s.", backend)
	}
}

func (b blocked) kubeProxy() bool {
	f, r, service := b.finding, b.stop.Rule, b.Trace.Service()
	switch {
	case r.Chain == "KUBE-IPVS-FILTER" || r.Chain == "cluster-ips-check":
		f.AddAdvice("kube-proxy refuses the ports that no Service has at this address. Use one of the Service's ports, " +
			"or add this one.")
	case b.dropsInvalid():
		b.adviseInvalid()
	case r.Chain == "KUBE-FIREWALL" && b.stop.Packet.Dst.Addr().IsLoopback():
		f.AddAdvice("This rule keeps other machines from the node's loopback addresses. " +
			"Have the program listen on another address.")
	case service.Name != "" || starts.WithAny(r.Chain, "KUBE-PROXY-FIREWALL", "KUBE-SOURCE-RANGES", "firewall-"):
		f.AddAdvice("kube-proxy writes this rule from %s. Check that its loadBalancerSourceRanges admit %s.",
			describe.Service(service), b.Src.Addr)
		if get := describe.Kubectl("get", service); !get.IsZero() {
			f.AddCheck(nil, phrase.F("%s -o yaml", get), "Read the Service.")
		}
	default:
		f.AddCheck(nil, describe.KubeProxyLogs, "%s writes this rule from the cluster's Services. Read its log.",
			phrase.Word(firewall.KubeProxy))
	}
	return true
}
