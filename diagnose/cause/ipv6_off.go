package cause

import (
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
)

// ipv6Off finds a link on which IPv6 is turned off. It gives no command: the link has lost its addresses and routes too, and
// nothing saved says what they were.
func ipv6Off(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.IPv6Off {
		return nil
	}
	v := t.End.Visit
	sysctl := v.DisableIPv6Sysctl()
	return finding.AtEnd(t, finding.IPv6Off, sysctl, func(f *finding.Finding) {
		f.SetBrief("IPv6 is off on %s", v.InIface())
		f.Summarize("%s drops %s, because IPv6 is off on its link %s.", v.Name, describe.Packet(v), v.InIface())
		f.AddEvidence("%s is 1.", sysctl)
		describe.LastSeen(f, v)
		f.AddAdvice("Set %s to 0, also in /etc/sysctl.d. Then give %s its IPv6 addresses and routes again.", sysctl, v.InIface())
	})
}
