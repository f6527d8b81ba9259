package diagnose

import (
	"slices"

	"synpath/correlate"
)

var _ = onPath(sourceHidden)

func sourceHidden(s *story) {
	i := slices.IndexFunc(s.path.Rewrites, func(r correlate.Rewrite) bool { return changesSource(&r) })
	if i < 0 || s.cluster == nil && !s.hasState {
		return
	}
	r, v := &s.path.Rewrites[i], s.service()
	src, _ := s.ends()
	client := s.owner(src.Addr)
	if v.name == "" || s.blames(r) || src.Addr == s.server().Addr || client != nil && client.isNode() ||
		!v.isExternal() && s.isPod(src.Addr) && !s.isPod(s.server().Addr) {
		return
	}
	s.note(&claim{key: key{"source-ip-hidden", s.placeOf(r), v.name}, severity: Info, rewrite: r, write: func(d *draft) {
		d.Basis = Seen
		d.summarize("The backends of %s see %s, and not the client's address %s.", v.title(), s.label(r.To.Addr), src.Addr)
		if _, rule := s.rewriter(r); rule != nil {
			d.Rule = ruleOf(*rule)
		}
		switch {
		case d.Rule != nil && d.Rule.Owner != "kube-proxy" && s.isPod(src.Addr):
			d.observe("The client is a pod, and its node masquerades what it sends outside the pod range.")
			d.advise("To keep a pod's address, have it use the Service's cluster IP.")
		case v.isExternal() && (v.listed == nil || !v.listed.Service.ExternalLocal):
			d.observe("Under externalTrafficPolicy Cluster, the node that takes %s traffic masquerades it, so that the reply comes back through that node.", v.via)
			d.prescribe(nil, v.setTrafficPolicy("externalTrafficPolicy", "Local"), "To keep the client's address, use Local. Only nodes that run one of its pods then answer.")
		case v.isExternal():
			d.observe("The Service has externalTrafficPolicy Local, so kube-proxy keeps an outside client's address. This source changed %s.", whereRewritten(r))
		default:
			d.observe("kube-proxy masquerades traffic to a cluster IP that comes from outside its clusterCIDR, or all of it under masqueradeAll.")
			d.advise("To keep a pod's address, set kube-proxy's clusterCIDR to the pod range and masqueradeAll to false.")
		}
	}})
}
