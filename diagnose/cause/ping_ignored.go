package cause

import (
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
)

// pingIgnored finds a host that is set not to answer ping.
func pingIgnored(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.PingIgnored {
		return nil
	}
	v := t.End.Visit
	sysctl := forward.IgnorePingSysctl(v.Dst.Addr.IP())
	return finding.AtEnd(t, finding.PingIgnored, sysctl, func(f *finding.Finding) {
		f.SetBrief("set to ignore ping")
		f.Summarize("%s does not answer ping: %s is 1.", v.Name, sysctl)
		describe.LastSeen(f, v)
		f.AddNext("That says nothing about other traffic. Test the port that you need.")
		f.AddFix(fix.Sysctl(v.Namespace, sysctl, 0), "Or, until the next boot, have it answer.")
	})
}
