package cause

import (
	"synpath/capture/cluster"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
)

// balancerBypassed finds a connection from inside the cluster to a load balancer's address, which kube-proxy took straight to
// a backend that then gave no answer. Such a backend expects what the balancer adds or removes.
func balancerBypassed(t *forward.Trace) *finding.Candidate {
	if t.Proto != correlate.TCP || t.Path == nil || len(t.Rewrites) == 0 || !endedUnanswered(t) {
		return nil
	}
	service := t.ServiceAt(t.Proto, t.Dst)
	node := shortCutBy(t)
	// MetalLB, kube-vip and a balancer that lends a node's address only announce it, and change nothing.
	holder := t.Holder(t.Dst.Addr.IP())
	isOnlyAnnounced := holder != nil && holder.IsNode() ||
		t.RangeOf(cluster.LBRange, t.Dst.Addr.IP()) != nil || t.Cluster.NodeAt(t.Dst.Addr.IP()) != nil
	if service.Via != cluster.ViaLoadBalancer || service.Listed == nil || node == nil || isOnlyAnnounced {
		return nil
	}
	listed := service.Listed.Service
	return finding.New(finding.BalancerBypassed, finding.Error, node.Namespace, listed, func(f *finding.Finding) {
		f.SetBrief("DNAT past the load balancer")
		f.Summarize("kube-proxy on %s sends the connection to %s straight to a pod of %s, past the load balancer, "+
			"and the pod does not answer it.",
			node.Name, t.Dst, describe.Service(service))
		f.AddEvidence("The handshake with %s worked, and the request got no answer.", describe.Addr(t.Network, t.Server().Addr))
		if listed.ProxyProtocol {
			f.AddEvidence("An annotation on the Service has the balancer send a PROXY header, which this connection lacks.")
		} else {
			f.AddEvidence("A backend ends this way if it expects a PROXY header from the balancer, " +
				"or expects the balancer to end TLS. " +
				"If the same request fails from outside the cluster too, the backend itself is at fault.")
		}
		f.AddAdvice("Have the balancer's controller set ipMode: Proxy in the Service's status (Kubernetes 1.30 or later), " +
			"or publish a host name there in place of the address. kube-proxy then leaves this traffic to the balancer.")
	})
}

// shortCutBy returns the visit to the client's own node, if that changed the request's destination.
func shortCutBy(t *forward.Trace) *forward.Visit {
	client := t.Owner(t.Src.Addr)
	if !t.IsPod(t.Src.Addr) && (client == nil || !client.IsNode()) {
		return nil
	}
	for _, r := range t.Rewrites {
		if r.Field == correlate.Dst && r.From == t.Dst && r.Visit != nil && r.Visit.IsNode() {
			return r.Visit
		}
	}
	return nil
}

func endedUnanswered(t *forward.Trace) bool {
	silent := t.Fault() == correlate.Unanswered || t.Fault() == correlate.ClosedUnanswered
	return silent && t.Path.Ending.Received == 0 || t.End.Kind == forward.Reset && t.Path.Cutoff.Request > 0
}
