package forward

import (
	"synpath/capture"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// Step is one thing that the kernel does to a packet on a visit.
type Step struct {
	Kind    StepKind
	In, Out Packet
	Iface   string            // for Receive, Bridge, Wrap, Resolve and Transmit, if it is known
	Rule    *firewall.Event   // for Filter and NAT
	Policy  *PolicyCheck      // for Filter, in place of Rule
	Route   *routing.Decision // for Route
}

// StepKind is a kind of Step.
type StepKind uint8

// The kinds of step.
const (
	Receive StepKind = iota
	Bridge
	Filter // a rule stops the packet, marks it, or keeps it from conntrack
	NAT
	Route
	Wrap
	Unwrap
	Resolve // the packet waits for an ARP or NDP answer that does not come
	Transmit
	Deliver
)

// Steps returns what is certain to happen on the visit, in order, up to the end of the trace.
func (v *Visit) Steps() (steps []Step) {
	p, end := v.Packet, &v.Trace.End
	add := func(step Step) {
		step.In = p
		if rule := step.Rule; step.Kind == NAT && !v.IsOuter() && rule.To.Addr().IsValid() {
			if rule.Kind == firewall.DNAT || rule.Kind == firewall.Redirect {
				p.Dst = capture.EndpointOf(rule.To)
			} else {
				p.Src = capture.EndpointOf(rule.To)
			}
		}
		step.Out = p
		steps = append(steps, step)
	}
	addRules := func(beforeRouting bool) (stopped bool) {
		for _, e := range v.Firewall().Events {
			isEarly := e.Hook == firewall.Ingress || e.Hook == firewall.Prerouting || e.Hook == firewall.Output
			isEnd := end.Visit == v && end.Kind == Filtered && end.Rule.Rule == e.Rule
			switch {
			case isEarly != beforeRouting:
			case isEnd:
				add(Step{Kind: Filter, Rule: &e})
				return true
			case e.Certain && e.Kind <= firewall.Masquerade:
				add(Step{Kind: NAT, Rule: &e})
			case e.Certain && e.Kind >= firewall.NoTrack:
				add(Step{Kind: Filter, Rule: &e})
			}
		}
		return false
	}
	if v.Entry != firewall.Sent {
		add(Step{Kind: Receive, Iface: v.In})
	}
	if addRules(true) {
		return steps
	}
	if v.Entry == firewall.Bridged {
		add(Step{Kind: Bridge, Iface: v.InIface()})
	} else if v.Route().Verdict != routing.Undecided {
		add(Step{Kind: Route, Route: v.Route()})
	}
	if end.Visit == v && end.Kind == Unrouted || addRules(false) {
		return steps
	}
	switch isLocal := v.Route().Verdict == routing.Local; {
	case end.Visit == v && end.Kind == DeniedByPolicy:
		add(Step{Kind: Filter, Policy: end.Policy})
	case end.Waiting == v:
		add(Step{Kind: Resolve, Iface: v.OutIface()})
	case end.Visit == v && end.HasCause():
	case isLocal && v.IsOuter():
		add(Step{Kind: Unwrap})
	case isLocal:
		add(Step{Kind: Deliver})
	case !v.IsOuter() && v.IsTunnel(v.OutIface()):
		add(Step{Kind: Wrap, Iface: v.OutIface()})
	case v.Leaves() || len(v.Later()) > 0:
		add(Step{Kind: Transmit, Iface: v.OutIface()})
	}
	return steps
}
