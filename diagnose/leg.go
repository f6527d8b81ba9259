package diagnose

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// leg is one packet's trip through one host's network stack. A packet that enters or leaves a tunnel on a host makes two:
// the inner packet's and the outer one's.
type leg struct {
	*machine
	story    *story
	previous *leg
	isReply  bool
	// segment is the length of a packet from after the handshake, or 0.
	segment int

	// proto, src and dst are the flow's own packet's as it entered the leg, even where that is inside a tunnel.
	proto    correlate.Proto
	src, dst capture.Endpoint
	// tunnel is set if the leg is the outer packet's.
	tunnel capture.Tunnel
	entry  firewall.Entry
	in     string // the interface that received it, or ""

	// hops are its sightings, if any. arrived is the one that came in, and left the one that went out of the host.
	hops          []correlate.Hop
	first         int // index of hops[0] in the path
	arrived, left *correlate.Hop
	// out is the interface by which routing was seen to send it, or "".
	out string

	walked  *firewall.Result
	decided *routing.Decision
	// convicted is the one rule that may match and is left, once all other causes have been ruled out.
	convicted *firewall.Event
}

func (s *story) requestLegs() []*leg {
	if s.request == nil && s.path != nil {
		s.request = s.split(s.path.Hops, false)
		if first := s.request[0]; first.entry == firewall.Sent && !first.isOuter() {
			first.src, first.dst = s.ends()
		}
	}
	return s.request
}

func (s *story) replyLegs() []*leg {
	if s.reply == nil {
		s.reply = s.split(s.path.ReplyHops, true)
	}
	return s.reply
}

func (s *story) split(hops []correlate.Hop, isReply bool) (legs []*leg) {
	var previous *leg
	for first := 0; first < len(hops); {
		end := first + 1
		for end < len(hops) && sameLeg(&hops[end-1], &hops[end]) {
			end++
		}
		hop := &hops[first]
		l := &leg{
			machine: s.machines[hop.Host.Index], story: s, previous: previous, isReply: isReply,
			proto: s.path.Proto, src: hop.Src, dst: hop.Dst, tunnel: hop.Tunnel, hops: hops[first:end], first: first,
		}
		l.placeHops()
		l.entry = l.observedEntry()
		legs, previous, first = append(legs, l), l, end
	}
	return legs
}

func sameLeg(a, b *correlate.Hop) bool {
	cameBack := a.Dir == packet.Out && b.Dir.Received() && a.Iface != "lo"
	return a.Host == b.Host && a.Tunnel.Kind == b.Tunnel.Kind && !cameBack
}

// placeHops works out which sightings are the leg's way in and its way out.
func (l *leg) placeHops() {
	if first := &l.hops[0]; first.Iface == "lo" || l.unsent() {
		return
	} else if first.Dir.Received() || first.Dir == packet.NoDirection && l.seemsReceived() {
		l.arrived, l.in = first, first.Iface
	}
	last := &l.hops[len(l.hops)-1]
	if last == l.arrived || last.Dir.Received() || last.Log != nil {
		return
	}
	l.out = l.stackIface(last.Iface)
	// A packet that is routed back into the bridge that it came from shows on the bridge before it meets FORWARD.
	if !l.isBridge(last.Iface) || !l.capturesAllIfaces() {
		l.left = last
	}
}

// unsent reports whether the leg is known only from the error that the host sent itself about it.
func (l *leg) unsent() bool {
	return len(l.hops) > 0 && l.first == 0 && !l.isReply && l.story.path.Unsent
}

// seemsReceived settles the direction of a leg's first sighting where the capture does not give it.
func (l *leg) seemsReceived() bool {
	src, dst := l.wire()
	switch {
	case l.holds(dst.Addr.IP()):
		return true
	case l.holds(src.Addr.IP()):
		return false
	case l.previous != nil && l.previous.machine == l.machine:
		link := l.State.Link(l.hops[0].Iface)
		return l.previous.isOuter() && (len(l.hops) > 1 || link != nil && link.Tunnel != nil && !l.isOuter())
	case l.hasLinks() && l.hops[0].Iface != "":
		decision := l.router().Lookup(routing.Packet{Dst: dst.Addr.IP()})
		return len(l.hops) > 1 || l.isBridge(l.stackIface(l.hops[0].Iface)) && l.previous != nil || !decision.Leaves(l.stackIface(l.hops[0].Iface))
	case l.previous != nil:
		return !l.story.facesInternet(lastOf(l.hops))
	}
	return len(l.hops) > 1 || !l.isReply && l.story.resident(dst.Addr) == l.machine && l.story.resident(src.Addr) != l.machine
}

func (l *leg) observedEntry() firewall.Entry {
	src, _ := l.wire()
	switch {
	case l.arrived != nil && l.crossesBridge():
		return firewall.Bridged
	case l.arrived != nil:
		return firewall.Received
	case l.hops[0].Iface == "lo", l.unsent(), l.isOuter() && l.previous != nil && l.previous.machine == l.machine:
		return firewall.Sent
	case l.previous != nil:
		return firewall.Received
	case l.isOuter() || !l.hasLinks():
		return firewall.Sent
	}
	if !l.isReply {
		src, _ = l.story.ends()
	}
	if l.State.Holder(src.Addr.IP()) != nil {
		return firewall.Sent
	}
	return firewall.Received
}

// crossesBridge reports whether the packet came into a bridge in a frame that is addressed to another machine.
func (l *leg) crossesBridge() bool {
	bridge := l.State.Bridge(l.in)
	if l.isBridge(l.in) {
		bridge = l.State.Link(l.in)
	}
	_, dst := l.wire()
	if bridge == nil || l.State.Holder(dst.Addr.IP()) != nil {
		return false
	}
	if mac := l.arrived.DstMAC; mac != (packet.MAC{}) {
		return !l.hasMAC(mac)
	}
	if i := slices.IndexFunc(l.hops, func(hop correlate.Hop) bool { return hop.Iface == bridge.Name }); i >= 0 {
		return l.hops[i].Dir == packet.Transit
	}
	if l.out != "" && (l.out != bridge.Name || l.left == nil) {
		return false
	}
	if l.left != nil && l.left.HasTTL && l.arrived.HasTTL {
		return l.left.TTL == l.arrived.TTL
	}
	if l.previous != nil {
		if next := l.previous.nextHop(); next.IsValid() {
			return !l.holds(next)
		}
	}
	if l.arrived.Dir == packet.Transit && l.wouldSee(bridge.Name) && !l.leadsToPods(bridge.Name) {
		// A frame for this host would show on the bridge as well, unless a Service's DNAT leaves it without a route.
		return true
	}
	link, _ := l.subnetOf(dst.Addr.IP())
	hasAddress := slices.ContainsFunc(bridge.Addrs, func(own netip.Prefix) bool { return own.Addr().IsGlobalUnicast() })
	return link == bridge || !hasAddress
}

// carrying returns the leg of a later segment of the connection, which gets as far as one of this leg's hops.
func (l *leg) carrying(length, lastHop int) *leg {
	data := *l
	data.segment, data.hops, data.left, data.out, data.walked, data.decided = length, l.hops[:lastHop+1], nil, "", nil, nil
	return &data
}

func (l *leg) isOuter() bool { return l.tunnel.Kind != packet.NoTunnel }

// wire returns the addresses that the host's rules and routes see as the packet enters the leg.
func (l *leg) wire() (src, dst capture.Endpoint) {
	if !l.isOuter() {
		return l.src, l.dst
	}
	src, dst = capture.Endpoint{Addr: l.tunnel.Src}, capture.Endpoint{Addr: l.tunnel.Dst, Port: l.tunnel.Port}
	if len(l.hops) > 0 {
		src.Port = l.hops[0].OuterSrcPort
	}
	return src, dst
}

// handedToPod reports whether the packet left the host's own network namespace for a pod's or a container's.
func (l *leg) handedToPod() bool {
	if l.left == nil {
		return false
	}
	// What a node takes out of the overlay is for one of its own pods, unless it undoes a NodePort's SNAT.
	unwrapped := !l.hasLinks() && !l.isOuter() && l.previous != nil && l.previous.isOuter() && l.previous.machine == l.machine && l.left.Dst == l.dst
	return unwrapped || l.leadsToPods(l.left.Iface)
}

// headsForPod reports whether the host's state sends the packet on to a pod, by a link that was not captured.
func (l *leg) headsForPod() bool {
	return !l.isOuter() && l.leavesUnseen() && l.leadsToPods(l.wayOut().Iface)
}

// leavesUnseen reports whether the host's rules and routes send the packet out by a link that was not captured.
func (l *leg) leavesUnseen() bool {
	way := l.wayOut()
	return l.left == nil && way != nil && !l.wouldSee(way.Iface) && l.walk().Fate == firewall.Left
}

// role says which of the flow's packets this is.
func (l *leg) role() string {
	switch {
	case l.segment > 0:
		return "the data"
	case l.isReply:
		return "the reply"
	}
	return "the request"
}

// what names the packet in a sentence.
func (l *leg) what() string {
	src, dst := l.wire()
	switch {
	case l.isOuter() && dst.Port != 0:
		return fmt.Sprintf("the %s packet from %s to %s port %d/udp", l.tunnelName(), src.Addr, dst.Addr, dst.Port)
	case l.isOuter():
		return fmt.Sprintf("the %s packet from %s to %s", l.tunnelName(), src.Addr, dst.Addr)
	case l.isReply:
		return fmt.Sprintf("%s from %s to %s", l.role(), src, dst.Addr)
	case src.Addr == 0 || src.Addr.IP().IsUnspecified():
		return fmt.Sprintf("%s to %s", protoName(l.proto), dst)
	case l.segment > 0:
		return fmt.Sprintf("the data from %s to %s", src.Addr, dst)
	}
	return fmt.Sprintf("%s from %s to %s", protoName(l.proto), src.Addr, dst)
}

func (l *leg) tunnelName() string {
	switch l.tunnel.Kind {
	case packet.IPIP:
		return "IP-in-IP"
	case packet.Geneve:
		return "Geneve"
	}
	return strings.ToUpper(l.tunnel.Kind.String())
}

// lastSeen returns the last sighting of the packet up to and including the leg, or nil.
func (l *leg) lastSeen() *correlate.Hop {
	for ; l != nil; l = l.previous {
		if len(l.hops) > 0 {
			return &l.hops[len(l.hops)-1]
		}
	}
	return nil
}

// observeEnd says where the packet was last seen.
func (l *leg) observeEnd(d *draft) {
	hop := l.lastSeen()
	if hop == nil {
		return
	}
	for len(l.hops) == 0 {
		l = l.previous
	}
	if l.unsent() {
		d.observe("The request never left %s: it is known from the ICMP error that the host sent itself.", l.Name)
		return
	}
	how := "at"
	switch {
	case hop.Dir == packet.Out:
		how = "leaving"
	case hop.Dir.Received():
		how = "arriving at"
	}
	inside := ""
	if l.isOuter() {
		inside = ", inside " + l.tunnelName()
	}
	d.observe("%s was last seen %s %s%s (%s).", capital(l.role()), how, place(hop.Point), inside, plural(max(hop.Seen, 1), "time"))
}
