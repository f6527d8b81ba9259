package topology

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
)

// Holders returns the namespaces whose saved links have an address.
func (n *Network) Holders(addr netip.Addr) []*Namespace { return n.holders()[addr] }

// Holder returns the one namespace whose saved links have an address, or nil.
func (n *Network) Holder(addr netip.Addr) *Namespace {
	if all := n.Holders(addr); len(all) == 1 {
		return all[0]
	}
	return nil
}

// HolderNear is Holder as a sender sees it. Containers on different hosts often have the same address, and the sender's
// own host then comes first.
func (n *Network) HolderNear(sender *Namespace, addr netip.Addr) *Namespace {
	if near := first(n.Holders(addr), func(ns *Namespace) bool { return ns.Host == sender.Host && ns != sender }); near != nil {
		return near
	}
	return n.Holder(addr)
}

func (n *Network) indexHolders() map[netip.Addr][]*Namespace {
	holders := map[netip.Addr][]*Namespace{}
	for ns, link := range n.Links() {
		for _, own := range link.Addrs {
			addr := own.Addr()
			if all := holders[addr]; ns.Holds(addr) && !addr.IsLoopback() && (all == nil || all[len(all)-1] != ns) {
				holders[addr] = append(all, ns)
			}
		}
	}
	return holders
}

// GatewayOf returns the hosts whose default route goes by an address.
func (n *Network) GatewayOf(addr netip.Addr) []*Namespace { return n.gateways()[addr] }

func (n *Network) indexGateways() map[netip.Addr][]*Namespace {
	gateways := map[netip.Addr][]*Namespace{}
	for _, ns := range n.Namespaces {
		for _, hop := range ns.DefaultHops() {
			if ns.Inner == nil && hop.Gateway.IsValid() && !slices.Contains(gateways[hop.Gateway], ns) {
				gateways[hop.Gateway] = append(gateways[hop.Gateway], ns)
			}
		}
	}
	return gateways
}

// Owner returns the host that has an address as its own, by its links, the cluster's word or its ARP. It returns nil if
// there is none, and for the address of a pod or container.
func (n *Network) Owner(addr capture.Addr) *Namespace {
	if ns := n.Holder(addr.IP()); ns != nil && ns.Inner == nil {
		return ns
	}
	if node := n.Cluster.NodeAt(addr.IP()); node != nil {
		return n.OfNode(node)
	}
	return n.AskerFrom(addr)
}

// Resident returns the host on which, or behind which, an address lives, or nil.
func (n *Network) Resident(addr capture.Addr) *Namespace {
	if ns := n.Owner(addr); ns != nil {
		return ns
	}
	if ns := n.Holder(addr.IP()); ns != nil {
		return n.Of(ns.Host)
	}
	if node := n.NodeOfPod(addr.IP()); node != nil {
		return n.OfNode(node)
	}
	if by := n.Answerers(addr); len(by) == 1 {
		return n.Same(by[0])
	}
	return n.Same(n.residents()[addr])
}

// indexResidents learns where the ends of the flows are that worked between two hosts, and where each tunnel starts.
func (n *Network) indexResidents() map[capture.Addr]*Namespace {
	residents := map[capture.Addr]*Namespace{}
	addTunnelStarts := func(hops []correlate.Hop) {
		for i := 1; i < len(hops); i++ {
			inner, outer := &hops[i-1], &hops[i]
			wraps := inner.Tunnel.Kind == packet.NoTunnel && outer.Tunnel.Kind != packet.NoTunnel
			if wraps && inner.Host == outer.Host && outer.Dir == packet.Out {
				residents[outer.Tunnel.Src] = n.Of(outer.Host)
			}
		}
	}
	for _, path := range n.Result.Paths {
		addTunnelStarts(path.Hops)
		addTunnelStarts(path.ReplyHops)
		first, last := &path.Hops[0], &path.Hops[len(path.Hops)-1]
		if path.Outcome != correlate.OK || path.Guessed || first.Host == last.Host {
			continue
		}
		if server := n.Of(last.Host); last.Dir != packet.Out || server.IsPodLink(last.Iface) {
			residents[last.Dst.Addr] = server
		}
		if client := n.Of(first.Host); !first.Dir.Received() || client.IsPodLink(first.Iface) {
			residents[first.Src.Addr] = client
		}
	}
	return residents
}

// SubnetAround returns the subnet that its holder gives for an address, or the zero Prefix.
func (n *Network) SubnetAround(addr netip.Addr) netip.Prefix {
	if ns := n.Holder(addr); ns != nil {
		_, subnet := ns.SubnetOf(addr)
		return subnet
	}
	return netip.Prefix{}
}
