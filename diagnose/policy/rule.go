package policy

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture/cluster"
	"synpath/capture/host"
)

// PeerMiss says why a rule's peers do not include the other end.
type PeerMiss int

// The reasons, nearest to a match first.
const (
	PeerMatches         PeerMiss = iota
	UnreadPeer                   // the peer's pod, or its namespace's labels, were not read
	Excepted                     // an ipBlock has it, and Want is the exception that takes it out
	WrongNamespace               // its labels fit, but a podSelector alone means the policy's own namespace
	WrongNamespaceLabel          // its namespace does not fit Want
	WrongLabel                   // the pod does not fit Want
	OutsideBlock                 // Want is an ipBlock that lacks its address
	NotAPod                      // the rule names pods, and the peer is none
)

// Miss is the difference between a flow and one rule.
type Miss struct {
	Policy *cluster.Policy
	Rule   cluster.PolicyRule
	Peer   PeerMiss
	// Want is the part of the rule that the peer does not fit, such as "app=web". Has is the peer's own label with
	// that key, or "".
	Want, Has string
	// Port means that none of the rule's ports is the flow's.
	Port bool

	byBlock bool
}

// maxTypo is how many letters of a label may differ for it to count as mistyped.
const maxTypo = 2

// distance is 0 for a match. A wrong port or a mistyped label is nearer than a peer that is just another program.
func (m Miss) distance() int {
	distance := 2 * int(m.Peer)
	if m.Has != "" && letterDistance(m.Want, m.Has) <= maxTypo {
		distance = 2
	}
	if m.Port {
		distance += 3
	}
	return distance
}

func (v *Verdict) match(state *cluster.State, p *cluster.Policy, rule cluster.PolicyRule) (nearest Miss) {
	for i, peer := range rule.Peers {
		miss := v.matchPeer(state, p, peer)
		bySelector := miss.Peer == PeerMatches && !miss.byBlock
		mayMatch := miss.Peer == UnreadPeer && nearest.Peer != PeerMatches
		if i == 0 || bySelector || mayMatch || miss.distance() < nearest.distance() {
			nearest = miss
		}
	}
	server := state.PodAt(v.Flow.Dst)
	nearest.Policy, nearest.Rule = p, rule
	nearest.Port = len(rule.Ports) > 0 &&
		!slices.ContainsFunc(rule.Ports, func(port cluster.PolicyPort) bool { return matchPort(port, v.Flow, server) })
	return nearest
}

// matchPort looks a named port up in the server's pod, which may be nil.
func matchPort(port cluster.PolicyPort, flow Flow, server *cluster.Pod) bool {
	switch number := port.Port.Number; {
	case host.ProtoNumber(cmp.Or(port.Protocol, "TCP")) != flow.Proto:
		return false
	case port.Port.Name != "":
		return server != nil &&
			slices.Contains(server.Ports, cluster.PodPort{Name: port.Port.Name, Proto: flow.Proto, Number: flow.Port})
	default:
		return number == 0 || number <= flow.Port && flow.Port <= max(number, port.EndPort)
	}
}

func (v *Verdict) matchPeer(state *cluster.State, p *cluster.Policy, peer cluster.Peer) Miss {
	switch {
	case peer.Block != nil:
		return matchBlock(peer.Block, v.PeerAddr())
	case v.Peer == nil && len(state.Pods) == 0:
		return Miss{Peer: UnreadPeer}
	case v.Peer == nil:
		return Miss{Peer: NotAPod}
	}
	if want, has := firstUnmet(peer.Pods, v.Peer.Labels); want != "" {
		return Miss{Peer: WrongLabel, Want: want, Has: has}
	}
	if peer.Namespaces == nil && v.Peer.Namespace != p.Namespace {
		return Miss{Peer: WrongNamespace}
	}
	labels, known := namespaceLabels(state, v.Peer.Namespace)
	if !known && !onlyByName(peer.Namespaces) {
		return Miss{Peer: UnreadPeer}
	}
	if want, has := firstUnmet(peer.Namespaces, labels); want != "" {
		return Miss{Peer: WrongNamespaceLabel, Want: want, Has: has}
	}
	return Miss{}
}

func matchBlock(block *cluster.IPBlock, addr netip.Addr) Miss {
	contains := func(cidr string) bool {
		prefix, _ := netip.ParsePrefix(cidr)
		return prefix.Contains(addr)
	}
	if !contains(block.CIDR) {
		return Miss{Peer: OutsideBlock, Want: block.CIDR}
	}
	if i := slices.IndexFunc(block.Except, contains); i >= 0 {
		return Miss{Peer: Excepted, Want: block.Except[i]}
	}
	return Miss{byBlock: true}
}
