// Package discover reads the traces of a probe, and says which other machines its packets touched.
package discover

import (
	"net/netip"
	"slices"

	"synpath/capture/cluster"
	"synpath/capture/packet"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
)

// Lead points at a machine that is not among the captured hosts.
type Lead struct {
	Addr netip.Addr
	// Node is set if the cluster knows the machine.
	Node *cluster.Node
	// Role says what the machine is to the packet, as in "the next hop from master".
	Role string
	// Subnet is set in place of Addr if the machine is only known to be on that LAN.
	Subnet   netip.Prefix
	Strength Strength
}

// Strength is how sure it is that the packet touches a machine. Weaker leads are for when the stronger ones are used up.
type Strength int

// The strengths, from the strongest.
const (
	OnTheWay Strength = iota
	Likely
	Possible
)

// Leads returns the machines that a trace points at, in the order of the packet's way.
func Leads(t *forward.Trace) []Lead {
	f := &finder{Trace: t}
	for _, v := range slices.Concat(t.Request, t.Reply) {
		f.followVisit(v)
	}
	for _, r := range t.Rewrites {
		if r.ChangesSource() && r.Where == nil {
			f.add(r.To.Addr.IP(), "the owner of the new source address")
		}
	}
	if icmp := t.Rejection(); icmp != nil {
		f.add(icmp.From.IP(), "the sender of the ICMP error")
	}
	if f.leftHost {
		f.add(t.Server().Addr.IP(), "the target")
	}
	if f.End.IsPlaceOnly() || slices.Contains(endsOnALink, f.End.Kind) {
		f.followGap()
	}
	return f.leads
}

type finder struct {
	*forward.Trace
	leads []Lead
	// leftHost means that the request left a host, or is waiting to.
	leftHost bool
}

func (f *finder) followVisit(v *forward.Visit) {
	f.addSender(v)
	// The way is followed beyond a drop too, since the next host may hold the next fault.
	way := v.WayOut()
	if v.Entry == firewall.Bridged || way == nil || v.Inner != nil || v.LeadsToPods(way.Iface) {
		return
	}
	f.leftHost = true
	name := v.Host.Name
	if v.IsOuter() {
		f.addGateway(v, name)
		f.add(v.Tunnel.Dst.IP(), "the far end of the tunnel from "+name)
		return
	}
	if wireGuard := v.State.WireGuardOn(way.Iface); wireGuard != nil {
		if peer := wireGuard.PeerFor(v.RoutedTo()[0].Addr()); peer != nil {
			f.add(peer.Endpoint.Addr(), "the WireGuard peer of "+name)
		}
	} else if !v.IsTunnel(way.Iface) {
		f.addGateway(v, name)
	}
	if v.IsReply {
		f.add(v.RoutedTo()[0].Addr(), "where "+name+" sends the reply")
	}
}

func (f *finder) addGateway(v *forward.Visit, name string) {
	if gateway := v.WayOut().Gateway; gateway.IsValid() {
		f.add(gateway, "the next hop from "+name)
	}
}

// addSender finds the neighbour that handed the packet over, by the frame's source MAC.
func (f *finder) addSender(v *forward.Visit) {
	if v.Arrived == nil || v.Arrived.SrcMAC == (packet.MAC{}) || v.State == nil || v.Inner != nil || v.IsReply {
		return
	}
	if f.MACOwner(v.Arrived.SrcMAC) != nil || v.LeadsToPods(v.Arrived.Iface) || v.IsTunnel(v.Arrived.Iface) {
		return
	}
	for _, neighbour := range v.State.Neighbours {
		if neighbour.MAC == v.Arrived.SrcMAC && neighbour.Addr.IsGlobalUnicast() && neighbour.Addr.Is4() == v.Source().Is4() {
			f.add(neighbour.Addr, "the hop before "+v.Host.Name)
			return
		}
	}
}

// endsOnALink are the causes that may lie on a machine between two captured hosts.
var endsOnALink = []forward.EndKind{forward.LostInUnderlay, forward.NoNeighbour, forward.TooLarge}

// followGap is for a packet that got lost between captured hosts.
func (f *finder) followGap() {
	v := f.End.Visit
	if v == nil || v.Left == nil && f.End.Kind != forward.NoNeighbour {
		return
	}
	// The hosts that it did not reach lead back towards the place.
	for _, ns := range f.Namespaces {
		if ns.Inner != nil || forward.Passes(f.Request, ns) {
			continue
		}
		for _, way := range ns.WaysTo(v.Source()) {
			f.addLead(Lead{Addr: way.Gateway, Role: "the way back from " + ns.Host.Name, Strength: Likely})
		}
	}
	// Between two neighbours lies a switch, or a hypervisor's bridge. Under libvirt the hypervisor is their gateway.
	own, next := f.Of(v.Host), v.NextAddress().IP()
	link, subnet := own.SubnetOf(next)
	if link == nil || f.Holder(next) == nil {
		return
	}
	role := "perhaps a hypervisor between " + v.Host.Name + " and " + f.Holder(next).Host.Name
	for _, hop := range own.DefaultHops() {
		if subnet.Contains(hop.Gateway) {
			f.addLead(Lead{Addr: hop.Gateway, Role: role, Strength: Likely})
		}
	}
	f.leads = append(f.leads, Lead{Subnet: subnet.Masked(), Role: role, Strength: Possible})
}

func (f *finder) add(addr netip.Addr, role string) { f.addLead(Lead{Addr: addr, Role: role}) }

func (f *finder) addLead(lead Lead) {
	if lead.Node = f.Cluster.NodeAt(lead.Addr); lead.Node == nil {
		if lead.Node = f.NodeOfPod(lead.Addr); lead.Node != nil {
			lead.Role = "the node of " + lead.Role
		}
	}
	isCaptured := len(f.Holders(lead.Addr)) > 0 || lead.Node != nil && f.OfNode(lead.Node) != nil
	isKnown := slices.ContainsFunc(f.leads, func(other Lead) bool {
		return other.Addr == lead.Addr || other.Node != nil && other.Node == lead.Node
	})
	if lead.Addr.IsValid() && !lead.Addr.IsLoopback() && !isCaptured && !isKnown && !f.IsClusterIP(lead.Addr) {
		f.leads = append(f.leads, lead)
	}
}
