package diagnose

var _ = onPath(proxyHandoff)

func proxyHandoff(s *story) {
	next := s.path.Next
	if next == nil {
		return
	}
	proxy := s.machines[next.Hops[0].Host.Index]
	s.note(&claim{key: key{"proxy-handoff", proxy, s.server()}, severity: Info, write: func(d *draft) {
		src, _ := s.ends()
		d.summarize("A proxy on %s seems to take connections to %s and open its own to %s.", proxy.Name, s.server(), next.Origin.Dst)
		d.observe("The second connection began there just after the first. They share no sequence number, so this is no NAT.")
		if next.Origin.Src.Addr != src.Addr {
			d.observe("The server sees %s, and not the client's address %s.", next.Origin.Src.Addr, src.Addr)
		}
		if next.Outcome.Failed() {
			d.observe("The proxy's own connection failed, so the client connects and gets no answer.")
		}
		d.advise("If the server needs the client's address, have the proxy pass it on by the PROXY protocol or X-Forwarded-For.")
	}})
}
