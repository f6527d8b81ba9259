package diagnose

import "slices"

// These are for a failure whose place cannot be told. They are not enlisted.

// mayBeSplit is for a flow that may be only a half, and another flow the rest.
func mayBeSplit(l *leg) *claim {
	s, other := l.story, l.story.path.Lookalike
	return &claim{key: key{code: unexplained, detail: [2]*machine{l.machine, s.machines[other.Host.Index]}}, severity: Error, leg: l, vague: true, write: func(d *draft) {
		d.brief = "may be the flow that " + other.Host.Name + " sees from " + other.Src.String()
		d.summarize("%s fails, and the captures cannot tell where.", capital(s.title()))
		l.observeEnd(d)
		d.observe("It may be the same request as the one that %s sees from %s to %s, which is listed as a flow of its own.", other.Host.Name, other.Src, other.Dst)
		d.observe("Too few of their fields agree to be sure: a firewall may change the IP id and the sequence number, and text without -v omits fields.")
		d.advise("If a firewall, NAT or resolver lies between the two, go by the other flow.")
		s.captureNext(d, other.Host.Name, "Capture on both sides at once, and on the host between if it is yours.")
	}}
}

// lostOnSomeHost blames no host, since nothing shows which of them saw the request last.
func lostOnSomeHost(l *leg) *claim {
	s := l.story
	names := hostsOf(s.path.Hops)
	slices.Sort(names)
	hosts := some(slices.Compact(names), maxNamedHosts)
	return &claim{key: key{code: "lost-in-host", detail: hosts}, severity: Error, leg: l, vague: true, write: func(d *draft) {
		d.brief = "or on another of these hosts"
		d.summarize("%s is seen on %s, and gets no answer.", capital(s.title()), hosts)
		d.observe("It is lost on whichever of them is nearest to the server, or beyond. That this is %s is only a guess.", l.Name)
		s.captureNext(d, "", "Capture with directions and the hosts' state, which show where it ends and why.")
	}}
}
