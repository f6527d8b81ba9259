package cause

import (
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
)

// lowTTL finds a request that runs out of hops with no loop, because something set its TTL too low.
func lowTTL(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.LowTTL {
		return nil
	}
	cut := t.TTLCutAt()
	before, after := t.Path.Hops[max(cut-1, 0)], t.Path.Hops[cut]
	var on *topology.Namespace
	if before.Host == after.Host && (cut > 0 || t.Request[0].Entry == firewall.Sent) {
		on = t.At(after.Point)
	}
	c := finding.AtEnd(t, finding.LowTTL, nil, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.SetBrief("its TTL runs out")
		switch {
		case cut == 0:
			f.Summarize("%s has a TTL of only %d at %s, which is too little for the way.",
				describe.Flow(t), after.TTL, describe.Place(after.Point))
			f.AddAdvice("Raise it on the sender: in the program, a rule, a route's hoplimit, or the default of the host.")
		case on != nil:
			f.Summarize("%s lowers the TTL of %s to %d, which is too little for the way.", on.Name, describe.Flow(t), after.TTL)
			f.AddAdvice("Find the rule on %s that sets the TTL, and raise or remove it.", on.Name)
		default:
			f.Summarize("The TTL of %s falls from %d to %d between %s and %s, which is more than routing takes.",
				describe.Flow(t), before.TTL, after.TTL, before.Host.Name, after.Host.Name)
			f.AddAdvice("Find the rule between those hosts that sets the TTL, and raise or remove it.")
		}
		f.AddEvidence("%s answered with ICMP time exceeded.", describe.Addr(t.Network, t.Path.ICMP.From))
	})
	c.On = on
	return c
}
