package diagnose

import (
	"slices"

	"synpath/capture/cluster"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

var (
	_ = onPath(podLosesItsSource)
	_ = onLeg(atCounters, podWouldLoseItsSource)
)

func podLosesItsSource(s *story) {
	i := slices.IndexFunc(s.path.Rewrites, func(r correlate.Rewrite) bool { return changesSource(&r) })
	if i < 0 || !s.knowsPods() {
		return
	}
	r := &s.path.Rewrites[i]
	src, dst := s.ends()
	server := s.server()
	if src.Addr == server.Addr || !s.isPod(src.Addr) || !s.isPod(server.Addr) || s.blames(r) {
		return
	}
	l, rule := s.rewriter(r)
	// A node port, a host port or a load balancer masquerades by design, and so may kube-proxy for a cluster IP.
	if dst != server && (s.service().via != cluster.ViaClusterIP || rule == nil || rule.Owner() == "kube-proxy") {
		return
	}
	s.note(&claim{key: key{unexpectedSNAT, s.placeOf(r), r.To.Addr}, severity: Warning, rewrite: r, write: func(d *draft) {
		d.Basis = Seen
		d.summarize("Pod-to-pod traffic loses its source %s: %s reaches %s as %s.", whereRewritten(r), s.label(src.Addr), s.label(server.Addr), r.To.Addr)
		s.describePodSNAT(d, l, rule)
	}})
}

const unexpectedSNAT = "unexpected-snat"

// podWouldLoseItsSource is the same finding for a made-up packet.
func podWouldLoseItsSource(l *leg) *claim {
	s := l.story
	if !s.doctor || l.isOuter() || l.dst != s.server() || !s.isPod(l.src.Addr) || !s.isPod(l.dst.Addr) {
		return nil
	}
	events := l.walk().SrcRewrites()
	if len(events) != 1 || !events[0].Certain {
		return nil
	}
	c := l.blame(unexpectedSNAT, events[0].Rule, func(d *draft) {
		d.summarize("Pod-to-pod traffic loses its source on %s.", l.Name)
		s.describePodSNAT(d, l, &events[0])
	})
	c.severity = Warning
	return c
}

// describePodSNAT takes the leg and the rule that did it. Either may be nil.
func (s *story) describePodSNAT(d *draft, l *leg, rule *firewall.Event) {
	src, _ := s.ends()
	pods := s.networkOf(src.Addr.IP())
	d.brief = "SNAT between pods"
	d.observe("Kubernetes promises pods each other's own addresses, and network policies and access logs rely on that.")
	if rule == nil {
		d.advise("Have the masquerade leave out destinations in the pod range, %s.", pods)
		if l == nil || !l.hasRules() {
			s.captureNext(d, "", "Capture with the hosts' state, to have the rule named.")
		}
		return
	}
	d.Rule = ruleOf(*rule)
	d.advise("%s", exemptPods(rule.Owner(), pods.String()))
	d.prescribe(l.machine, rule.Bypass(firewall.Class{Src: pods, Dst: s.networkOf(s.server().Addr.IP())}),
		"Until the rules are reloaded, exempt pod-to-pod traffic.")
}

func exemptPods(owner, pods string) string {
	switch owner {
	case "Docker":
		return "Docker masquerades all that leaves its bridge. Start it with --ip-masq=false, and let the network plug-in masquerade."
	case "firewalld":
		return "firewalld masquerades all that leaves by this zone. Remove masquerade from it, and let the network plug-in masquerade."
	case "Calico":
		return "Calico masquerades what goes outside its IP pools. See that they cover the whole pod range, " + pods + "."
	case "flannel":
		return "flannel masquerades what goes outside its Network. Set that to the pod range, " + pods + ", in net-conf.json."
	}
	return "Have this masquerade leave out destinations in the pod range, " + pods + ", wherever it is configured."
}

// blames reports whether a fault about the rewrite has been claimed already.
func (s *story) blames(r *correlate.Rewrite) bool {
	return slices.ContainsFunc(s.claims(), func(c *claim) bool { return c.rewrite == r && c.severity != Info })
}
