package cause

import (
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// macvlanParent finds a packet between a host and a container whose macvlan or ipvlan link rides on that host's own.
func macvlanParent(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.CutOffFromParent {
		return nil
	}
	v := t.End.Visit
	child, link, parent := v.Sublink()
	own, kind := t.Of(v.Host), phrase.Word(link.Kind)
	childAddr, hostAddr := v.NextHop(), v.WayOut().Src
	if v.Inner != nil {
		childAddr, hostAddr = hostAddr, childAddr
	}
	c := finding.AtEnd(t, finding.MacvlanParent, childAddr, func(f *finding.Finding) {
		f.SetBrief("a %s link and its parent cannot talk", kind)
		f.Summarize("%s and its own %s cannot reach each other, because of the %s link on the host's %s.",
			own.Name, child.ShortName(), kind, parent.Name)
		f.AddEvidence("The kernel passes nothing between a %s link and its parent. Other machines on the network reach both.",
			kind)
		if entry := v.State.Neighbour(v.NextHop(), ""); entry != nil && entry.Unanswered() {
			f.AddEvidence("The neighbour entry of %s for %s is %s.", v.ShortName(), entry.Addr, entry.State)
		}
		f.AddAdvice("Give %s a %s link of its own on %s, in its network configuration, and route %s by that link. "+
			"Or add a bridge network to the container, and use its address there.", own.Name, kind, parent.Name, childAddr)
		f.AddFix(fix.MacvlanSibling(own, parent, link, hostAddr, childAddr), "Until the next boot, add such a link.")
	})
	c.On = own
	return c
}
