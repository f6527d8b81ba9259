package fix

import (
	"slices"
	"strconv"
	"strings"

	"synpath/capture/host"
	"synpath/diagnose/finding"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// sysctlName keeps a name whole under redaction, unless it holds that of a link.
func sysctlName(name string) any {
	if strings.HasPrefix(name, "net.netfilter.") {
		return phrase.Word(name)
	}
	return name
}

// Sysctl sets a value until the next boot.
func Sysctl(ns *topology.Namespace, name string, value int) finding.Fix {
	set := func(value int) phrase.Text { return phrase.Command("sysctl -w %s=%d", sysctlName(name), value) }
	old, known := ns.State.Sysctl(name)
	if !known && !strings.HasPrefix(name, "net.bridge.") { // Without their module, the bridge's settings are as good as 0.
		return finding.Run(ns, set(value))
	}
	// The kernel passes these two on to every link.
	perLink := map[string]string{"net.ipv4.ip_forward": "net.ipv4.conf.", "net.ipv6.conf.all.forwarding": "net.ipv6.conf."}[name]
	return Change(ns, set(value), set(old), topology.Edit{State: func(s *host.State) {
		if s.Sysctls == nil {
			return
		}
		s.Sysctls[name] = strconv.Itoa(value)
		for other := range s.Sysctls {
			if perLink != "" && strings.HasPrefix(other, perLink) && strings.HasSuffix(other, ".forwarding") {
				s.Sysctls[other] = strconv.Itoa(value)
			}
		}
	}})
}

// Forwarding adds the fixes that turn forwarding on.
func Forwarding(f *finding.Finding, ns *topology.Namespace, sysctl string) {
	var steps []finding.Fix
	lasting := phrase.F("%s = 1", sysctl)
	if strings.HasPrefix(sysctl, "net.ipv6.") {
		for _, iface := range advertisedLinks(ns) {
			name := host.IfaceSysctl(iface, "accept_ra", true)
			steps, lasting = append(steps, Sysctl(ns, name, 2)), phrase.F("%s = 2, and then %s", name, lasting)
			f.AddEvidence("%s has routes from router advertisements on %s. With forwarding on, "+
				"it keeps them only if accept_ra is 2.",
				ns.Name, iface)
		}
	}
	f.AddAdvice("Set %s in a file in /etc/sysctl.d on %s, and check that no later file sets it back.", lasting, ns.Name)
	fix := All(append(steps, Sysctl(ns, sysctl, 1))...)
	fix.SideEffect = phrase.Sentence("%s then routes between its networks whatever its firewall lets through.", ns.Name)
	f.AddFix(fix, "Until the next boot, turn forwarding on.")
}

// advertisedLinks returns the links on which the kernel itself has taken routes from router advertisements. It deletes those
// when forwarding is turned on. Where accept_ra is 0, a network manager made them, and they stay.
func advertisedLinks(ns *topology.Namespace) (ifaces []string) {
	for _, route := range ns.Routes() {
		for _, hop := range route.Nexthops {
			accepts, known := ns.State.Sysctl(host.IfaceSysctl(hop.Iface, "accept_ra", true))
			if route.Protocol == "ra" && (!known || accepts == 1) && !slices.Contains(ifaces, hop.Iface) {
				ifaces = append(ifaces, hop.Iface)
			}
		}
	}
	return ifaces
}

// BridgeFilterSysctl names the setting that passes bridged packets to the IP firewall.
func BridgeFilterSysctl(is6 bool) phrase.Word {
	if is6 {
		return "net.bridge.bridge-nf-call-ip6tables"
	}
	return "net.bridge.bridge-nf-call-iptables"
}

// BridgeFilter adds the fixes that turn that setting on.
func BridgeFilter(f *finding.Finding, ns *topology.Namespace, is6 bool) {
	sysctl := BridgeFilterSysctl(is6)
	var load finding.Fix
	if _, loaded := ns.State.Sysctl(string(sysctl)); loaded {
		f.AddEvidence("The setting %s is 0 on %s.", sysctl, ns.Name)
	} else {
		f.AddEvidence("The module br_netfilter is not loaded on %s.", ns.Name)
		load = finding.Run(ns, phrase.F("modprobe br_netfilter"))
	}
	f.AddAdvice("On every node, list br_netfilter in /etc/modules-load.d and set %s = 1 in /etc/sysctl.d.", sysctl)
	fix := All(load, Sysctl(ns, string(sysctl), 1))
	fix.SideEffect = phrase.F("The firewall of %s then sees what crosses any of its bridges.", ns.Name)
	f.AddFix(fix, "Until the next boot, pass bridged packets to the firewall.")
}
