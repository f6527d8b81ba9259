// Package discover reads the traces of a probe, and says which other machines its packets touched.
package discover

import (
	"fmt"
	"net/netip"
	"slices"

	"synpath/capture/cluster"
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
	// IsGuess means that the packet need not have touched the machine.
	IsGuess bool
}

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
	f.followGap()
	return f.leads
}

type finder struct {
	*forward.Trace
	leads []Lead
	// leftHost means that the request left a host, or is waiting to.
	leftHost bool
}

func (f *finder) followVisit(v *forward.Visit) {
	endsHere := f.End.HasCause() && f.End.Visit == v && f.End.Waiting != v
	way := v.WayOut()
	if v.Entry == firewall.Bridged || way == nil || endsHere && v.Left == nil || v.Inner != nil || v.LeadsToPods(way.Iface) {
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
		// The user may know the peer by its address outside the tunnel, or inside.
		if peer := wireGuard.PeerFor(v.RoutedTo()[0].Addr()); peer != nil {
			f.addGuess(peer.Endpoint.Addr(), "the WireGuard peer of "+name)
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

// followGap is for a packet that got lost or changed between two captured hosts. On a virtual network the guests' gateway is
// often the hypervisor, whose bridge carries their packets too.
func (f *finder) followGap() {
	v := f.End.Visit
	lostBetween := f.End.Kind == forward.LeftHost || f.End.Kind == forward.LostInUnderlay || f.End.Kind == forward.NoNeighbour ||
		f.End.Kind == forward.TooLarge || f.End.Kind == forward.Stalled
	if v == nil && len(f.Request) > 0 {
		v = f.Request[0]
	}
	if len(f.leads) > 0 || !lostBetween || v == nil {
		return
	}
	own := f.Of(v.Host)
	link, _ := own.SubnetOf(v.NextAddress().IP())
	for _, hop := range own.DefaultHops() {
		if near, _ := own.SubnetOf(hop.Gateway); near != nil && near == link {
			f.addGuess(hop.Gateway, fmt.Sprintf("the gateway of %s, which may also carry its link", v.Host.Name))
		}
	}
}

func (f *finder) add(addr netip.Addr, role string) { f.addLead(Lead{Addr: addr, Role: role}) }

func (f *finder) addGuess(addr netip.Addr, role string) {
	f.addLead(Lead{Addr: addr, Role: role, IsGuess: true})
}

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
