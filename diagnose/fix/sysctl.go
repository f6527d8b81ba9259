// Package fix knows how to change a host or a cluster: the command, its undo, and the same edit of the model. It finds no cause.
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

// All joins fixes for one host, so that each command runs if the one before it worked. It skips those with no command.
func All(fixes ...finding.Fix) (all finding.Fix) {
	for _, fix := range fixes {
		if !fix.Command.IsZero() {
			all.Host, all.Edits = fix.Host, append(all.Edits, fix.Edits...)
			all.Command, all.Undo = phrase.Join(" && ", all.Command, fix.Command), phrase.Join(" && ", fix.Undo, all.Undo)
		}
	}
	return all
}

// Sysctl sets a value until the next boot.
func Sysctl(ns *topology.Namespace, name string, value int) finding.Fix {
	set := func(value int) phrase.Text { return phrase.Command("sysctl -w %s=%d", name, value) }
	fix := finding.Run(ns, set(value))
	if old, known := ns.State.Sysctl(name); known {
		fix.Undo = set(old)
		fix.Edits = []topology.Edit{{Namespace: ns, State: func(s *host.State) {
			for other := range s.Sysctls {
				// Writing ip_forward sets it on every link.
				isOnLink := name == "net.ipv4.ip_forward" && strings.HasPrefix(other, "net.ipv4.conf.") && strings.HasSuffix(other, ".forwarding")
				if other == name || isOnLink {
					s.Sysctls[other] = strconv.Itoa(value)
				}
			}
		}}}
	}
	return fix
}

// Forwarding adds the fixes that turn forwarding on.
func Forwarding(f *finding.Finding, ns *topology.Namespace, sysctl string) {
	var steps []finding.Fix
	lasting := phrase.F("%s = 1", sysctl)
	if strings.HasPrefix(sysctl, "net.ipv6.") {
		for _, iface := range advertisedLinks(ns) {
			name := host.IfaceSysctl(iface, "accept_ra", true)
			steps, lasting = append(steps, Sysctl(ns, name, 2)), phrase.F("%s = 2, and then %s", name, lasting)
			f.AddEvidence("%s has routes from router advertisements on %s. With forwarding on, it keeps them only if accept_ra is 2.",
				ns.Name, iface)
		}
	}
	f.AddAdvice("Set %s in a file in /etc/sysctl.d on %s, and check that no later file sets it back.", lasting, ns.Name)
	f.AddFix(All(append(steps, Sysctl(ns, sysctl, 1))...), "Until the next boot, turn it on.")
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
		f.AddEvidence("%s is 0 on %s.", sysctl, ns.Name)
	} else {
		f.AddEvidence("The module br_netfilter is not loaded on %s.", ns.Name)
		load = finding.Run(ns, phrase.F("modprobe br_netfilter"))
	}
	f.AddAdvice("On every node, list br_netfilter in /etc/modules-load.d and set %s = 1 in /etc/sysctl.d.", sysctl)
	f.AddFix(All(load, Sysctl(ns, string(sysctl), 1)), "Until the next boot, turn it on.")
}
