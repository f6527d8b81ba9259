package diagnose

import "synpath/correlate"

var _ = onPath(largeDatagramVanishes)

// largeDatagramVanishes finds a large ping or UDP request that is lost on a way which a small one passes.
func largeDatagramVanishes(s *story) {
	c, p := s.cause, s.path
	size := p.Hops[0].Length
	if c == nil || c.code != "lost-between-hosts" && c.code != "lost-in-host" || c.leg == nil || p.Proto == correlate.TCP || size <= safeMTU {
		return
	}
	passes := s.trackRecord().smallestAnswered[endsOf(p)]
	if passes == 0 || passes > safeMTU {
		c.also(func(d *draft) {
			d.advise("It is %d bytes long. If a small one passes, a link on the way has a smaller MTU than that.", size)
		})
		return
	}
	s.supersede(c.leg.blame(mtuBlackhole, nil, func(d *draft) {
		d.summarize("Large packets vanish where small ones pass: %s is lost at %d bytes, and answered at %d.", s.title(), size, passes)
		c.leg.observeEnd(d)
		s.adviseOnMTU(d)
	}))
}
