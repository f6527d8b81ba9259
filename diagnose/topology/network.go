// Package topology knows who has an address, what the hosts' links lead to, and what each capture covers. It holds facts
// only: it follows no packet, and finds no fault.
package topology

import (
	"iter"
	"net/netip"
	"slices"
	"sync"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

// Network is the namespaces of one run, and what is known of the addresses between them. Its indexes are built when they
// are first needed. It is not safe for concurrent use.
type Network struct {
	// Namespaces has each host's own at the host's index, and then those of pods and containers.
	Namespaces []*Namespace
	Run        *capture.Run // nil unless synpath made the capture
	Result     *correlate.Result
	Flags      capture.Ranges
	// Cluster is nil if there is none. It is nil too if the saved one has nothing to do with these hosts: that one is in
	// ForeignCluster.
	Cluster, ForeignCluster *cluster.State
	// HasState means that the state of some host was saved.
	HasState bool

	byNode map[*cluster.Node]*Namespace
	inner  map[*capture.Host][]*Namespace

	// These follow from the hosts' settings, so each edited copy has its own.
	holders      func() map[netip.Addr][]*Namespace
	gateways     func() map[netip.Addr][]*Namespace
	portsByMAC   func() map[packet.MAC][]Port
	sharedRanges func() []SharedRange
	hypervisors  map[lookupKey][]Hypervisor

	// These follow from the captures and the cluster, so the copies share them.
	neighbours     func() *neighbourIndex
	residents      func() map[capture.Addr]*Namespace
	history        func() *flowHistory
	ranges         func() map[cluster.RangeKind][]cluster.Range
	shares         func() podShares
	kubeProxy      func() *proxyRules
	podsAreRouted  func() bool
	nodesRoutePods func() bool
}

// New returns the network of a run. The ranges are those given as flags.
func New(evidence *capture.Evidence, result *correlate.Result, flags capture.Ranges) *Network {
	n := &Network{
		Run: evidence.Run, Result: result, Flags: flags, Cluster: evidence.Cluster,
		byNode: map[*cluster.Node]*Namespace{}, inner: map[*capture.Host][]*Namespace{},
	}
	for _, h := range evidence.Hosts {
		own := slices.DeleteFunc(slices.Clone(h.Sources), func(s *capture.Source) bool { return s.Namespace != nil })
		ns := n.add(&Namespace{Host: h, Sources: own, State: h.State, Node: n.Cluster.NodeOf(h.Name, h.State)})
		if ns.Node != nil {
			n.byNode[ns.Node] = ns
		}
	}
	for _, h := range evidence.Hosts {
		for _, inner := range h.Namespaces {
			n.inner[h] = append(n.inner[h], n.add(&Namespace{Host: h, Inner: inner, Sources: inner.Sources, State: inner.State}))
		}
	}
	if n.clusterIsForeign(evidence.Neighbours) {
		n.Cluster, n.ForeignCluster = nil, n.Cluster
	}
	n.resetSettingIndexes()
	n.neighbours = sync.OnceValue(func() *neighbourIndex { return n.indexNeighbours(evidence.Neighbours) })
	n.residents, n.history = sync.OnceValue(n.indexResidents), sync.OnceValue(n.indexHistory)
	n.ranges, n.shares = sync.OnceValue(n.indexRanges), sync.OnceValue(n.indexShares)
	n.kubeProxy = sync.OnceValue(n.indexKubeProxy)
	n.podsAreRouted, n.nodesRoutePods = sync.OnceValue(n.somePodGotOut), sync.OnceValue(n.someNodeRoutesPods)
	return n
}

func (n *Network) add(ns *Namespace) *Namespace {
	ns.Index, ns.Name = len(n.Namespaces), nameOf(ns)
	n.Namespaces, n.HasState = append(n.Namespaces, ns), n.HasState || ns.State != nil
	return ns
}

func (n *Network) resetSettingIndexes() {
	n.holders, n.gateways = sync.OnceValue(n.indexHolders), sync.OnceValue(n.indexGateways)
	n.portsByMAC, n.sharedRanges = sync.OnceValue(n.indexPortsByMAC), sync.OnceValue(n.findSharedRanges)
	n.hypervisors = map[lookupKey][]Hypervisor{}
}

// clusterIsForeign reports whether the cluster has nothing to do with the hosts. A host that is no node, such as a
// hypervisor or a client, belongs with the cluster if a node's address shows in its captures.
func (n *Network) clusterIsForeign(messages []capture.Neighbour) bool {
	if n.Cluster == nil || len(n.Cluster.Nodes) == 0 || len(n.Namespaces) == 0 || len(n.byNode) > 0 {
		return false
	}
	if slices.ContainsFunc(n.Namespaces, func(ns *Namespace) bool { return ns.HasLinks() && ns.RunsKubeProxy() }) {
		return true
	}
	isNode := func(addr capture.Addr) bool { return n.Cluster.NodeAt(addr.IP()) != nil }
	for _, path := range n.Result.Paths {
		for _, hop := range path.Hops {
			if isNode(hop.Src.Addr) || isNode(hop.Dst.Addr) || isNode(hop.Tunnel.Dst) {
				return false
			}
		}
	}
	return !slices.ContainsFunc(messages, func(m capture.Neighbour) bool { return isNode(m.Sender) })
}

// Edit is a change to the settings of one namespace. Either function may be nil.
type Edit struct {
	Namespace *Namespace
	// State changes a copy of the state.
	State func(*host.State)
	// Rules returns the changed firewall, and leaves the old one as it is.
	Rules func(*firewall.Ruleset) *firewall.Ruleset
	// Policy is a NetworkPolicy to add to the cluster. Such an edit has no namespace.
	Policy *cluster.Policy
}

// With returns a copy of the network in which the edits are made. Each edited namespace must have state.
func (n *Network) With(edits ...Edit) *Network {
	edited := *n
	edited.Namespaces = slices.Clone(n.Namespaces)
	for _, edit := range edits {
		if edit.Policy != nil {
			edited.Cluster = edited.Cluster.WithPolicy(edit.Policy)
			continue
		}
		old := edited.Same(edit.Namespace)
		ns := *old
		ns.derived, ns.Edited = derived{ruleset: old.Rules()}, true
		if edit.State != nil {
			ns.State = old.State.Clone()
			edit.State(ns.State)
			ns.State = ns.State.Clone() // The edit may have used the state's indexes, which are now out of date.
		}
		if edit.Rules != nil {
			ns.ruleset = edit.Rules(ns.ruleset)
		}
		edited.Namespaces[ns.Index] = &ns
	}
	edited.resetSettingIndexes()
	return &edited
}

// Same returns this network's version of a namespace from any copy of it. It returns nil for nil.
func (n *Network) Same(ns *Namespace) *Namespace {
	if ns == nil {
		return nil
	}
	return n.Namespaces[ns.Index]
}

// Of returns a host's own namespace.
func (n *Network) Of(h *capture.Host) *Namespace { return n.Namespaces[h.Index] }

// At returns the namespace in which a packet was seen.
func (n *Network) At(point *capture.Point) *Namespace { return n.Inside(point.Host, point.Namespace) }

// Inside returns one of a host's inner namespaces, or its own for nil.
func (n *Network) Inside(h *capture.Host, inner *capture.Namespace) *Namespace {
	if inner == nil {
		return n.Of(h)
	}
	return n.Same(n.inner[h][slices.Index(h.Namespaces, inner)])
}

// Named returns the own namespace of the host with that name, or nil.
func (n *Network) Named(hostName string) *Namespace {
	return first(n.Namespaces, func(ns *Namespace) bool { return ns.Host.Name == hostName })
}

// OfNode returns the namespace of a cluster's node, or nil if that node is not among the hosts.
func (n *Network) OfNode(node *cluster.Node) *Namespace { return n.Same(n.byNode[node]) }

// Links yields every saved link, with its namespace.
func (n *Network) Links() iter.Seq2[*Namespace, *host.Link] {
	return func(yield func(*Namespace, *host.Link) bool) {
		for _, ns := range n.Namespaces {
			for i := range ns.Links() {
				if !yield(ns, &ns.State.Links[i]) {
					return
				}
			}
		}
	}
}

func first[T any](all []*T, fits func(*T) bool) *T {
	if i := slices.IndexFunc(all, fits); i >= 0 {
		return all[i]
	}
	return nil
}
