package forward

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/diagnose/firewall"
	"synpath/diagnose/policy"
	"synpath/diagnose/topology"
)

// PolicyCheck is what the cluster's network policies say of the request, on the node that enforces one direction.
type PolicyCheck struct {
	*policy.Verdict
	// Visit is the request's visit to that node. It is nil if the trace has none.
	Visit    *Visit
	Enforcer topology.Enforcer
}

// Policies returns the egress check and then the ingress check, for each end that is a pod which some policy selects.
func (t *Trace) Policies() (checks []*PolicyCheck) {
	if t.Cluster == nil || len(t.Cluster.Policies) == 0 {
		return nil
	}
	for _, direction := range []cluster.Direction{cluster.Egress, cluster.Ingress} {
		if check := t.CheckPolicy(direction); check != nil && len(check.Isolating)+len(check.Others) > 0 {
			checks = append(checks, check)
		}
	}
	return checks
}

// CheckPolicy returns nil unless that direction's end is a known pod. An enforcer sees the request after all DNAT, and
// before the SNAT of its own node.
func (t *Trace) CheckPolicy(direction cluster.Direction) *PolicyCheck {
	servers := t.possibleServers()
	if len(servers) == 0 {
		return nil
	}
	var check *PolicyCheck
	for _, server := range servers {
		if check = t.checkPolicyTo(direction, server); check == nil || check.Result != policy.Denied {
			return check
		}
	}
	return check
}

// possibleServers returns the server or, where nothing shows which backend a Service chose, all of them.
func (t *Trace) possibleServers() (servers []netip.AddrPort) {
	server := t.Server()
	if v := t.End.Visit; v != nil && v.IsFirst() && t.End.Kind == Filtered && t.End.Rule.Packet.Dst.IsValid() {
		server = capture.EndpointOf(t.End.Rule.Packet.Dst)
	}
	front := t.ServiceAt(t.Proto, server).Listed
	if front == nil {
		return []netip.AddrPort{server.AddrPort()}
	}
	for _, backend := range front.Backends("", server.Addr.IP().Is6()) {
		servers = append(servers, backend.Addr)
	}
	return servers
}

func (t *Trace) checkPolicyTo(direction cluster.Direction, server netip.AddrPort) *PolicyCheck {
	flow := policy.Flow{Src: t.Src.Addr.IP(), Dst: server.Addr(), Proto: uint8(t.Proto), Port: server.Port()}
	pod := t.Cluster.PodAt([...]netip.Addr{cluster.Egress: flow.Src, cluster.Ingress: flow.Dst}[direction])
	if pod == nil {
		return nil
	}
	node := t.Cluster.Node(pod.Node)
	check := &PolicyCheck{Enforcer: t.Enforcer(node)}
	if i := slices.IndexFunc(t.Request, func(v *Visit) bool { return node != nil && v.Node == node && !v.IsOuter() }); i >= 0 {
		check.Visit = t.Request[i]
	}
	if direction == cluster.Ingress {
		flow.Src = t.sourceOnArrival(check.Visit)
	}
	check.Verdict = policy.Check(t.Cluster, direction, flow)

	peer, home := check.PeerAddr(), t.OfNode(node)
	sentByOwnNode := home != nil && home.Holds(flow.Src) || check.Visit != nil && check.Visit.Entry == firewall.Sent
	switch {
	case check.Result != policy.Denied:
	case direction == cluster.Ingress && sentByOwnNode:
		check.Result = policy.Allowed
	case home != nil && home.Holds(peer):
		check.Result = policy.Undefined
	// It may have started since the cluster was read.
	case check.Peer == nil && (t.IsPod(capture.AddrOf(peer)) || !peer.IsValid()):
		check.Result = policy.Unknown
	}
	return check
}

// sourceOnArrival returns the request's source on a visit or, if that is nil, as it was last known.
func (t *Trace) sourceOnArrival(v *Visit) netip.Addr {
	if v != nil {
		return v.Src.Addr.IP()
	}
	src, _ := Last(t.Request).Final()
	return src.Addr.IP()
}

// deniedByPolicy ends a request where an enforcer whose drops no rule shows must have dropped it.
func (t *Trace) deniedByPolicy() *End {
	// A policy may well be meant to stop a sample packet.
	isOpen := t.End.IsPlaceOnly() || t.Basis == Predicted && !t.End.Failed() && !t.isSample
	if t.Cluster == nil || len(t.Cluster.Policies) == 0 || !isOpen {
		return nil
	}
	if len(SeenOnly(t.Reply)) > 0 || t.End.Kind == Stalled || t.End.Kind == Refused {
		return nil
	}
	seen := t.Rewrites // The end decides which of the unseen rewrites happen, so they are added again later.
	t.addUnseenRewrites()
	checks := t.Policies()
	t.Rewrites = seen
	for _, check := range checks {
		if !check.Enforcer.Hidden || !t.mayHaveMet(check) {
			continue
		}
		// A policy of another family is not read in full. It is a lead for a packet that was lost, and no more.
		denied := check.Result == policy.Denied && !check.MayBeAdmitted(t.Cluster)
		suspect := t.Basis != Predicted && check.Visit != nil &&
			(len(check.Overruling(t.Cluster)) > 0 || len(check.Others) > 0 && check.AdmittedBy == nil)
		if denied || suspect && t.End.Visit != nil && t.End.Visit.Namespace == check.Visit.Namespace {
			end := &End{Kind: DeniedByPolicy, Visit: check.Visit, Policy: check}
			if end.Visit == nil {
				end.Visit = Last(t.Request)
			}
			return end
		}
	}
	return nil
}

// mayHaveMet reports whether the captures allow that the request got as far as a check, and no further.
func (t *Trace) mayHaveMet(check *PolicyCheck) bool {
	if t.Basis == Predicted {
		return check.Visit != nil || check.Direction == cluster.Ingress
	}
	seen := SeenOnly(t.Request)
	inServer := slices.ContainsFunc(seen, func(v *Visit) bool { return v.Inner != nil && v.Holds(check.Flow.Dst) })
	switch home := t.OfNode(t.Cluster.Node(check.Pod.Node)); {
	case inServer:
		return false
	case check.Direction == cluster.Egress:
		isBeyond := func(v *Visit) bool { return home == nil || v.Host != home.Host || v.Inner == nil && v.Left != nil }
		return !slices.ContainsFunc(seen, isBeyond)
	default:
		return home == nil || Passes(seen, home) || t.CoverageGap(home, nil) != nil
	}
}
