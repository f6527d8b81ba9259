package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

const (
	sshPort = 22
	// maxWorkingFlows bounds the flows that are sent again for each namespace that a fix changes. Each has its own two ends.
	maxWorkingFlows = 64
	// maxVariants bounds the clients, and the ports, that are tried against a changed firewall or route.
	maxVariants = 16
)

// distantClients stand for a client on the internet. They are addresses for documentation.
var distantClients = []netip.Addr{netip.MustParseAddr("203.0.113.77"), netip.MustParseAddr("2001:db8:77::77")}

// harmCheck tells whether a fix would break something that works, or open something that is closed.
type harmCheck struct {
	network *topology.Network
	working map[int][]*forward.Trace // by the index of a namespace that they pass
}

// of compares the networks before and after a fix, and says what harm it does, if any. The trace is the flow that the fix
// is for, or nil.
func (h *harmCheck) of(fix finding.Fix, before, after *topology.Network, flow *forward.Trace) phrase.Text {
	breaks := func(t *forward.Trace) bool {
		return t.Replay(before).End.Kind == forward.Answered && t.Replay(after).End.Kind != forward.Answered
	}
	for _, edit := range fix.Edits {
		ns := h.network.Same(edit.Namespace)
		if ns == nil {
			continue // It changes the cluster, and no host.
		}
		if i := slices.IndexFunc(h.workingAt(ns), breaks); i >= 0 {
			return phrase.F("break %s", describe.Flow(h.workingAt(ns)[i]))
		}
		if edit.Rules != nil && flow != nil && opensMore(fix, flow, before.Same(ns), after.Same(ns)) {
			return phrase.F("open other ports or sources on %s", ns.Name)
		}
	}
	return phrase.Text{}
}

// withdrawHarmfulFixes takes the command out of each of a finding's fixes that would do harm, and says why.
func (h *harmCheck) withdrawHarmfulFixes(e *entry) {
	for _, t := range e.traces {
		for _, fix := range e.fixesFor(t) {
			at := slices.IndexFunc(e.Fixes, func(listed finding.Fix) bool {
				return listed.Command.String() == fix.Command.String()
			})
			if at < 0 || len(fix.Edits) == 0 {
				continue
			}
			if harm := h.of(fix, h.network, h.network.With(fix.Edits...), t); !harm.IsZero() {
				e.Fixes[at] = finding.Fix{Text: phrase.F("%s No command is given, since in the model it would %s.",
					fix.Text, harm)}
			}
		}
	}
}

// workingAt returns what must go on working in a namespace: the captured flows that did, and ssh.
func (h *harmCheck) workingAt(ns *topology.Namespace) []*forward.Trace {
	if traces, known := h.working[ns.Index]; known {
		return traces
	}
	traces, seen := h.sshTo(ns), map[target]bool{}
	for _, path := range h.network.Result.Paths {
		ends := target{proto: path.Proto, src: path.Origin.Src.Addr, dst: path.Origin.Dst}
		passes := func(hop correlate.Hop) bool { return hop.Host == ns.Host }
		if path.Outcome == correlate.OK && len(seen) < maxWorkingFlows && !seen[ends] && slices.ContainsFunc(path.Hops, passes) {
			seen[ends], traces = true, append(traces, forward.Follow(h.network, path))
		}
	}
	if h.working == nil {
		h.working = map[int][]*forward.Trace{}
	}
	h.working[ns.Index] = traces
	return traces
}

// sshTo predicts a login from each place that one may come from: the clients that conntrack knows, the other hosts, a
// neighbour on each link, and the internet.
func (h *harmCheck) sshTo(ns *topology.Namespace) (traces []*forward.Trace) {
	if ns.Inner != nil {
		return nil
	}
	clients := slices.Clone(distantClients)
	for _, c := range ns.State.Conntrack {
		if c.Original.Dst.Port() == sshPort && len(clients) < maxVariants && ns.Holds(c.Original.Dst.Addr()) {
			clients = append(clients, c.Original.Src.Addr())
		}
	}
	for _, link := range ns.Links() {
		if !link.Loopback && !link.Down && len(link.Addrs) > 0 && len(clients) < 2*maxVariants {
			clients = append(clients, neighbourOf(link.Addrs[0].Addr()))
		}
	}
	login := func(from forward.Origin, src, dst netip.Addr) {
		from.IsSample = true
		traces = append(traces, forward.Predict(h.network, from, forward.Packet{
			Proto: correlate.TCP, Src: capture.Endpoint{Addr: capture.AddrOf(src), Port: forward.ClientPort},
			Dst: capture.Endpoint{Addr: capture.AddrOf(dst), Port: sshPort},
		}))
	}
	for _, client := range clients {
		if ways := ns.WaysTo(client); len(ways) > 0 && ways[0].Src.IsValid() && h.network.Holder(client) == nil {
			login(forward.Origin{Namespace: ns, Entry: firewall.Received, In: ways[0].Iface}, client, ways[0].Src)
		}
	}
	// A saved host picks its own source and way, which need not be those of the route back.
	for other, link := range h.network.Links() {
		if other.Inner != nil || other == ns || link.Loopback || len(link.Addrs) == 0 || len(traces) >= 3*maxVariants {
			continue
		}
		if ways := ns.WaysTo(link.Addrs[0].Addr()); len(ways) > 0 && ways[0].Src.IsValid() {
			login(forward.Origin{Namespace: other, Entry: firewall.Sent}, netip.IPv4Unspecified(), ways[0].Src)
		}
	}
	return traces
}

// neighbourOf returns another address in the same small subnet.
func neighbourOf(addr netip.Addr) netip.Addr {
	if bytes := addr.AsSlice(); bytes[len(bytes)-1]%4 >= 2 {
		return addr.Prev()
	}
	return addr.Next()
}

// opensMore sends the flow's request through a changed firewall from other sources and to other ports. Whatever a rule
// stopped must still be stopped, unless the fix is meant to be wide and that rule is the one at fault.
func opensMore(fix finding.Fix, flow *forward.Trace, before, after *topology.Namespace) bool {
	for _, v := range flow.Request {
		if v.Index != before.Index || v.Firewall().Incomplete {
			continue
		}
		for _, trip := range variantsOf(v) {
			stop := forward.CertainStop(before.Rules().Walk(trip))
			if stop == nil || len(after.Rules().Walk(trip).Stops()) > 0 {
				continue
			}
			isAtFault := flow.End.Rule != nil && stop.Rule.IsSameAs(flow.End.Rule.Rule)
			if !fix.IsWide || !isAtFault {
				return true
			}
		}
	}
	return false
}

func variantsOf(v *forward.Visit) (trips []firewall.Trip) {
	base := v.Trip()
	base.Seen = firewall.Seen{}
	src, dst := base.Src, base.Dst
	sources := []netip.Addr{neighbourOf(src.Addr()), netfacts.LikelySubnet(src.Addr()).Addr().Next()}
	sources = append(sources, distantClients...)
	for _, addr := range sources {
		if trip := base; addr != src.Addr() && addr.Is4() == src.Addr().Is4() {
			trip.Src = netip.AddrPortFrom(addr, src.Port())
			trips = append(trips, trip)
		}
	}
	ports := []uint16{dst.Port() + 1, sshPort}
	for _, listener := range v.State.Listeners[:min(len(v.State.Listeners), maxVariants)] {
		ports = append(ports, listener.Port)
	}
	for _, port := range ports {
		if trip := base; dst.Port() != 0 && port != dst.Port() {
			trip.Dst = netip.AddrPortFrom(dst.Addr(), port)
			trips = append(trips, trip)
		}
	}
	return trips
}
