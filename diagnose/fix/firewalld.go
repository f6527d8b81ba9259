package fix

import (
	"fmt"
	"strings"

	"synpath/correlate"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

func firewalld(f *finding.Finding, v *forward.Visit, e firewall.Event, class firewall.Class) {
	src, dst := e.Packet.Src.Addr(), e.Packet.Dst.Addr()
	switch pods := v.Trace.PodPrefix(src); {
	case e.Hook == firewall.Input && class.Src.IsValid() && class.SrcPort == 0:
		allowed := fmt.Sprintf("protocol value=%d", class.Proto)
		if class.DstPort != 0 {
			allowed = fmt.Sprintf("port port=%d protocol=%s", class.DstPort, correlate.Proto(class.Proto))
		}
		family, from := "ipv4", class.Src
		if src.Is6() {
			family = "ipv6"
		}
		if pods.IsValid() {
			from = pods
		}
		rich := fmt.Sprintf("--add-rich-rule=rule priority=-1 family=%s source address=%s %s accept", family, from, allowed)
		f.AddFix(firewallCmd(v, firewalldZone(e), rich), "Allow it in firewalld, from %s.", from)
	case e.Hook == firewall.Forward && pods.IsValid():
		f.AddFix(firewallCmd(v, "trusted", "--add-source="+pods.String()),
			"On every node, put the pod range in firewalld's trusted zone. Opening a port does nothing for forwarded traffic.")
	default:
		f.AddAdvice("Add a firewalld policy (firewall-cmd --permanent --new-policy) that accepts this from %s to %s. "+
			"Opening a port covers only traffic to the host itself.", src, dst)
	}
}

// firewalldZone returns the zone whose chains led to the rule, or "".
func firewalldZone(e firewall.Event) string {
	for _, chain := range e.Chains() {
		for _, prefix := range []string{"IN_", "FWD_", "FWDI_"} {
			if zone, ok := strings.CutPrefix(strings.TrimPrefix(chain, "filter_"), prefix); ok && !strings.HasPrefix(zone, "policy_") {
				return zone
			}
		}
	}
	return ""
}

// firewallCmd changes both the running and the permanent configuration. A reload would undo other runtime settings.
func firewallCmd(v *forward.Visit, zone, change string) finding.Fix {
	args := phrase.Command("%s", change)
	if zone != "" {
		args = phrase.Command("--zone=%s %s", zone, args)
	}
	return finding.Run(v.Namespace, phrase.F("firewall-cmd %s && firewall-cmd --permanent %[1]s", args))
}
