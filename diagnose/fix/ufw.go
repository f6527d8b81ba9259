package fix

import (
	"synpath/correlate"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

func ufw(f *finding.Finding, v *forward.Visit, e firewall.Event, class firewall.Class) {
	if class.DstPort == 0 && class.Proto != 0 || !class.Src.IsValid() || !class.Dst.IsValid() || class.SrcPort != 0 {
		f.AddAdvice("Allow this traffic in /etc/ufw/before.rules, and run ufw reload.")
		return
	}
	program := phrase.Word("ufw prepend allow in")
	switch e.Hook {
	case firewall.Forward:
		program = "ufw route prepend allow"
	case firewall.Output:
		program = "ufw prepend allow out"
	}
	from := class.Src
	if from.IsSingleIP() {
		from = v.Trace.NetworkOf(from.Addr())
	}
	command := phrase.Command("%s from %s to %s", program, from, class.Dst)
	if class.DstPort != 0 {
		command = phrase.Command("%s port %d proto %s", command, class.DstPort, correlate.Proto(class.Proto))
	}
	f.AddFix(finding.Run(v.Namespace, command), "Allow it in ufw.")
}
