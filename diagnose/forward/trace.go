// Package forward takes a packet and its reply through every namespace on their way, as the kernels there do. What was
// captured pins the way down. Where nothing was captured, the saved state carries it on. The result is a Trace: typed
// steps and one end. The package names no cause, and writes no report.
package forward

import (
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/topology"
)

// Trace is the way of one request and of its reply.
type Trace struct {
	*topology.Network
	// Basis is Seen for a captured flow, which is Path. It is Inferred for a packet that was sent and that no capture shows,
	// such as that of a traced command's Socket. It is Predicted for a packet that nobody sent.
	Basis  Basis
	Path   *correlate.Path
	Socket *capture.Socket

	// Proto, Src and Dst are the request's, as its socket sent it.
	Proto    correlate.Proto
	Src, Dst capture.Endpoint

	// Request and Reply are the visits in order: first those that were seen, then those that follow from the saved state.
	Request, Reply []*Visit
	// Rewrites are the changes that NAT made to the request, in order.
	Rewrites []*Rewrite
	End      End
	// Carries is set in the trace of an encrypted tunnel's own packets. It is the visit of the packet that goes into the tunnel.
	Carries *Visit

	isSample bool   // see Origin
	original *Trace // that this one replays, or nil
}

// Basis says how something is known.
type Basis string

// The bases.
const (
	Seen      Basis = "seen"      // in packets, counters or the kernel's own drop reason
	Inferred  Basis = "inferred"  // it follows from the saved state, or from what was not seen
	Predicted Basis = "predicted" // for a packet that nobody sent
)

// Packet is one of a flow's packets at one point of its way.
type Packet struct {
	// Proto, Src and Dst are the flow's own, even inside a tunnel.
	Proto    correlate.Proto
	Src, Dst capture.Endpoint
	// Tunnel is set for the outer packet that carries it.
	Tunnel  capture.Tunnel
	IsReply bool
	// Segment is the length of a TCP packet from after the handshake, or 0.
	Segment int
	// IsLookup marks an ARP or NDP message from Src about the address Dst. Its answer counts as its reply.
	IsLookup bool
}

// IsOuter reports whether the packet is wrapped in a tunnel.
func (p *Packet) IsOuter() bool { return p.Tunnel.Kind != packet.NoTunnel }

// IsFirst reports whether it is the flow's request itself: not wrapped, not a reply, and not a later segment.
func (p *Packet) IsFirst() bool { return !p.IsOuter() && !p.IsReply && p.Segment == 0 && !p.IsLookup }

// Server returns where the request is aimed after its last rewrite.
func (t *Trace) Server() capture.Endpoint {
	for _, r := range slices.Backward(t.Rewrites) {
		if r.Field == correlate.Dst {
			return r.To
		}
	}
	return t.Dst
}

// Service returns the first Service that the request is aimed at. Its name is "" if there is none.
func (t *Trace) Service() topology.Service {
	found := t.ServiceAt(t.Proto, t.Dst)
	for _, r := range t.Rewrites {
		if r.Field == correlate.Dst && found.Name == "" {
			found = t.ServiceAt(t.Proto, r.To)
		}
	}
	return found
}

// Outcome returns what the captures show of the flow. It is Unknown if there are none.
func (t *Trace) Outcome() correlate.Outcome {
	if t.Path == nil {
		return correlate.Unknown
	}
	return t.Path.Outcome
}

// WasRefused reports whether the request got a RST or an ICMP error.
func (t *Trace) WasRefused() bool {
	return t.Outcome() == correlate.Refused || t.Outcome() == correlate.Rejected
}

// Rejection returns the ICMP error that ended the request, or nil.
func (t *Trace) Rejection() *correlate.ICMP {
	if t.Outcome() != correlate.Rejected {
		return nil
	}
	return t.Path.ICMP
}

// Refusal returns the RST or ICMP error that the request got. It is valid if WasRefused.
func (t *Trace) Refusal() firewall.Answer {
	if icmp := t.Rejection(); icmp != nil {
		return firewall.Answer{Type: icmp.Type, Code: icmp.Code}
	}
	return firewall.Answer{Reset: true}
}

// RefusedAt returns where that RST or ICMP error first appears, or nil.
func (t *Trace) RefusedAt() *capture.Point {
	switch {
	case t.Rejection() != nil:
		return t.Rejection().At
	case t.WasRefused() && len(t.Path.ReplyHops) > 0:
		return t.Path.ReplyHops[0].Point
	}
	return nil
}

// Passes reports whether one of the visits is to a namespace.
func Passes(visits []*Visit, ns *topology.Namespace) bool {
	return slices.ContainsFunc(visits, func(v *Visit) bool { return v.Index == ns.Index })
}

// SeenOnly returns the visits that a capture shows, which come first.
func SeenOnly(visits []*Visit) []*Visit {
	if i := slices.IndexFunc(visits, func(v *Visit) bool { return len(v.Hops) == 0 }); i >= 0 {
		return visits[:i]
	}
	return visits
}

// Last returns the last of some visits or hops.
func Last[T any](all []T) T { return all[len(all)-1] }
