package forward

import (
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// Conntrack's settings for TCP.
const (
	EstablishedTimeout = "net.netfilter.nf_conntrack_tcp_timeout_established"
	BeLiberal          = "net.netfilter.nf_conntrack_tcp_be_liberal"
)

// Fault returns what the captures show to have gone wrong after the reply.
func (t *Trace) Fault() correlate.Fault {
	if t.Path == nil {
		return correlate.NoFault
	}
	return t.Path.Fault
}

// CommandFailed reports whether the evidence is the trace of a command that failed.
func (t *Trace) CommandFailed() bool { return t.Command() != nil && t.Command().Failed() }

// VisitAt returns the visit that has a sighting at a place, and that sighting's index in its hops. Among the visits of a
// tunnel's end, it picks the inner packet's. It returns nil if there is none.
func VisitAt(visits []*Visit, at *capture.Point) (*Visit, int) {
	for _, v := range visits {
		if i := slices.IndexFunc(v.Hops, func(hop correlate.Hop) bool { return at != nil && SamePlace(hop.Point, at) }); i >= 0 {
			return v, i
		}
	}
	return nil, 0
}

// EndingVisit returns the request's visit to the namespace in which the connection's FIN or RST first appears.
func (t *Trace) EndingVisit() *Visit {
	hop := t.Path.Ending.Hop
	return t.Request[slices.IndexFunc(t.Request, func(v *Visit) bool { return hop < v.firstHop+len(v.Hops) })]
}

// MadeReset reports whether the connection's RST left a namespace that only passes the connection on, and never came in.
func (t *Trace) MadeReset() bool {
	e, v := t.Path.Ending, t.EndingVisit()
	nearer := e.Hop - 1
	if e.ByServer {
		nearer = e.Hop + 1
	}
	return e.Forged && t.At(t.Path.Hops[nearer].Point) == v.Namespace && !e.At.Dir.Received()
}

// ExpectedTTL returns the TTL that packets from the RST's supposed sender had at the same place, or 0.
func (t *Trace) ExpectedTTL() uint8 {
	e := t.Path.Ending
	if !e.ByServer {
		return t.Path.Hops[e.Hop].TTL
	}
	if v, i := VisitAt(t.Reply, e.At); v != nil {
		return v.Hops[i].TTL
	}
	return 0
}

// ResetIsForged reports whether the connection's RST came from neither of its ends, by where it appears or by its TTL.
func (t *Trace) ResetIsForged() bool {
	e := t.Path.Ending
	return e.Forged || e.TTL != 0 && t.ExpectedTTL() != 0 && e.TTL != t.ExpectedTTL()
}

// IdleTimeout returns how long conntrack here keeps a connection that is idle.
func (v *Visit) IdleTimeout() (timeout time.Duration, known bool) {
	seconds, known := v.State.Sysctl(EstablishedTimeout)
	return time.Duration(seconds) * time.Second, known
}

// Translates reports whether NAT in the visit's namespace changes one of the request's ends.
func (v *Visit) Translates(fields ...correlate.Field) bool {
	return slices.ContainsFunc(v.Trace.Rewrites, func(r *Rewrite) bool {
		return r.Where == v.Namespace && slices.Contains(fields, r.Field)
	})
}

// NeedsEntry reports whether the rules here pass a later segment only while conntrack knows its connection.
func (v *Visit) NeedsEntry() bool {
	if !v.HasRules() || v.IsOuter() {
		return false
	}
	trip := v.Carrying(SmallPacket, 0).Trip()
	passes := func(state firewall.ConnState) bool {
		trip.Conn = firewall.Conn{State: state}
		return CertainStop(v.Rules().Walk(trip)) == nil
	}
	// With tcp_loose, conntrack takes a segment of an unknown connection for the start of a new one.
	unknown := firewall.New
	if loose, known := v.State.Sysctl("net.netfilter.nf_conntrack_tcp_loose"); known && loose == 0 {
		unknown = firewall.Invalid
	}
	return passes(firewall.Established) && !passes(unknown)
}

// Listener returns the socket that takes the request in the visit's namespace, or nil.
func (v *Visit) Listener() *host.Listener {
	if v.State == nil || v.IsOuter() || v.IsReply || v.Left != nil || v.Route().Verdict != routing.Local {
		return nil
	}
	listener, _ := v.State.Listening(uint8(v.Proto), v.RoutedTo()[0])
	return listener
}

// QueueOverflows reports whether the request's listener has more connections waiting for accept than it may, or had.
func (v *Visit) QueueOverflows() bool {
	listener := v.Listener()
	if listener == nil || v.Proto != correlate.TCP {
		return false
	}
	isFull := func(l host.Listener) bool { return l.Queued > l.Backlog }
	if isFull(*listener) || v.DropReason() == "TCP_LISTEN_OVERFLOW" {
		return true
	}
	// The counter is for all the namespace's sockets.
	overflows, _ := v.State.Growth(host.ListenOverflows)
	return overflows > 0 && !slices.ContainsFunc(v.State.Listeners, isFull) && len(v.Firewall().Stops()) == 0
}

// oneWayPorts are those of SNMP traps, syslog, NetFlow, IPFIX, sFlow, Jaeger, statsd and GELF, which never answer.
var oneWayPorts = []uint16{162, 514, 2055, 4739, 6343, 6831, 8125, 12201}

// IsOneWay reports whether the flow is a datagram that reached its listener, and whose sender waits for no answer.
func (t *Trace) IsOneWay() bool {
	if t.Proto != correlate.UDP || t.Path.Reply != correlate.NoReplySeen {
		return false
	}
	expectsNone := t.Command() != nil && !t.CommandFailed() || slices.Contains(oneWayPorts, t.Dst.Port)
	if !expectsNone || t.Path.HasID || t.Dst.Port == packet.DNSPort || t.End.HasCause() {
		return false
	}
	last := Last(t.Request)
	return last.Listener() != nil && last.DropReason() == "" && len(last.Suspects()) == 0
}
