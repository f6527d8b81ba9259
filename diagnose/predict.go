package diagnose

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// Connection is one that doctor is asked about.
type Connection struct {
	// Host may be "" if there is only one, or for a pod.
	Host string
	// Namespace is the id or name of a container or another namespace on Host, and Pod the cluster's name for a pod.
	Namespace, Pod string
	Proto          correlate.Proto
	To             netip.AddrPort
}

// Prediction is the way that the saved state gives to a Connection.
type Prediction struct {
	Flow  phrase.Text
	Steps []Step
	// Works means that the reply gets back, as far as the saved state tells.
	Works bool
	// Client is the request's source, and Server where it is aimed after its last rewrite.
	Client, Server netip.Addr
}

// Step is one thing that a host does to the packet.
type Step struct {
	Where, Text phrase.Text
	IsReply     bool
	// IsEnd marks the step at which the packet is lost.
	IsEnd bool
}

// Predict takes one connection through the saved state, with no traffic. The ranges are those given as flags.
func Predict(evidence *capture.Evidence, ranges capture.Ranges, c Connection) (*Diagnosis, error) {
	d := &Diagnosis{network: topology.New(evidence, &correlate.Result{}, ranges)}
	from, src, err := c.origin(d.network)
	if err != nil {
		return nil, err
	}
	if from.Holds(c.To.Addr()) || c.To.Addr().IsLoopback() {
		src = c.To.Addr()
	}
	s := newSample(phrase.Text{}, from, c.Proto, src, c.To)
	if c.Proto == correlate.ICMPEcho {
		s.packet.Src.Port = 0
	}
	t := forward.Predict(d.network, s.from, s.packet)
	d.found.addTrace(t, examine(t), phrase.Text{})
	d.Prediction = &Prediction{Flow: describe.Flow(t), Works: t.End.Kind == forward.Answered}
	d.Prediction.Client, d.Prediction.Server = t.Src.Addr.IP(), t.Server().Addr.IP()
	for _, v := range slices.Concat(t.Request, t.Reply) {
		for _, step := range v.Steps() {
			d.Prediction.Steps = append(d.Prediction.Steps, Step{Where: v.Name, Text: describe.Step(v, step), IsReply: v.IsReply})
		}
	}
	if t.End.Failed() {
		d.Prediction.Steps = append(d.Prediction.Steps, endStep(t))
	} else {
		d.listUnknowns(t)
	}
	return d.conclude(), nil
}

func endStep(t *forward.Trace) Step {
	step := Step{Text: phrase.F("goes no further"), IsEnd: true}
	if v := t.End.Visit; v != nil {
		step.Where, step.IsReply = v.Name, v.IsReply
	}
	for _, r := range examine(t) {
		if r.AtEnd {
			step.Text = remarkOn(r.Candidate).Text
		}
	}
	return step
}

// origin returns where the connection starts, and its source if routing does not pick that.
func (c *Connection) origin(n *topology.Network) (from forward.Origin, src netip.Addr, err error) {
	if c.Pod != "" {
		return c.podOrigin(n)
	}
	hosts := slices.DeleteFunc(slices.Clone(n.Namespaces), func(ns *topology.Namespace) bool { return ns.Inner != nil })
	from = forward.Origin{Namespace: n.Named(c.Host), Entry: firewall.Sent}
	if c.Host == "" && len(hosts) == 1 {
		from.Namespace = hosts[0]
	}
	switch {
	case from.Namespace == nil && c.Host == "":
		return from, src, fmt.Errorf("--to needs --from, with one of the hosts %s", describe.List(describe.Names(hosts)))
	case from.Namespace == nil:
		return from, src, fmt.Errorf("--from %s is not among the hosts %s", c.Host, describe.List(describe.Names(hosts)))
	case c.Namespace != "":
		i := slices.IndexFunc(n.Namespaces, func(ns *topology.Namespace) bool {
			inner := ns.Inner
			isOnHost := ns.Host == from.Host && inner != nil
			return isOnHost && slices.Contains([]string{inner.ID, inner.Name, inner.Path}, c.Namespace)
		})
		if i < 0 {
			return from, src, fmt.Errorf("no container or namespace %s was saved on %s", c.Namespace, from.Name)
		}
		from.Namespace = n.Namespaces[i]
	}
	if !from.HasLinks() || from.State.Routes == nil {
		return from, src, fmt.Errorf("the links and routes of %s were not saved, so nothing can be predicted from there",
			from.Name)
	}
	return from, src, nil
}

// podOrigin starts in the pod, or else where its packets reach its node.
func (c *Connection) podOrigin(n *topology.Network) (from forward.Origin, src netip.Addr, err error) {
	if n.Cluster == nil {
		return from, src, fmt.Errorf("--pod needs the cluster's state: without it, give --from and --netns")
	}
	pod, err := n.Cluster.FindPod(c.Pod)
	if err != nil {
		return from, src, err
	}
	node := n.OfNode(n.Cluster.Node(pod.Node))
	i := slices.IndexFunc(pod.Addrs, func(addr netip.Addr) bool { return addr.Is6() == c.To.Addr().Is6() })
	switch {
	case node == nil || !node.HasLinks():
		return from, src, fmt.Errorf("the pod %s runs on %s, whose state was not saved: add --nodes", pod, pod.Node)
	case pod.HostNetwork:
		return forward.Origin{Namespace: node, Entry: firewall.Sent}, src, nil
	case i < 0:
		return from, src, fmt.Errorf("the pod %s has no address of the same IP version as %s", pod, c.To.Addr())
	}
	src = pod.Addrs[i]
	if inside := n.HolderNear(node, src); inside != nil && inside.Inner != nil {
		return forward.Origin{Namespace: inside, Entry: firewall.Sent}, src, nil
	}
	from = forward.Origin{Namespace: node, Entry: firewall.Received}
	if ways := node.WaysTo(src); len(ways) > 0 {
		from.In = ways[0].Iface
	}
	return from, src, nil
}

// listUnknowns says what may still stop a connection in which the saved state shows no fault.
func (d *Diagnosis) listUnknowns(t *forward.Trace) {
	visits := slices.Concat(t.Request, t.Reply)
	if last := forward.Last(visits); t.End.Kind != forward.Answered {
		d.addUnchecked(phrase.F("the saved state takes %s no further than %s", describe.Role(last), last.Name))
	} else if len(t.Reply) > 0 && t.Reply[0].Entry != firewall.Sent {
		d.addUnchecked(phrase.F("the state of the server %s was not saved", t.Server().Addr))
	}
	for _, v := range visits {
		if !v.HasRules() {
			d.addUnchecked(phrase.F("the firewall of %s was not saved", v.Name))
		} else if stops := v.Firewall().Stops(); len(stops) > 0 {
			d.addUnchecked(phrase.F("on %s, %s may stop it", v.Name, describe.RuleName(stops[0])))
		}
	}
	d.listPrograms(t)
}

// ParseTarget reads ADDRESS:PORT with an optional /tcp or /udp, or an address alone for a ping.
func (c *Connection) ParseTarget(text string) error {
	target, proto, hasProto := strings.Cut(text, "/")
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		c.Proto, c.To = correlate.ICMPEcho, netip.AddrPortFrom(addr.Unmap(), 0)
		return nil
	}
	to, err := netip.ParseAddrPort(target)
	if err != nil || to.Port() == 0 || hasProto && proto != "tcp" && proto != "udp" {
		return fmt.Errorf("--to %s: give ADDRESS:PORT, ADDRESS:PORT/udp, or an address alone for a ping. Names are not looked up",
			text)
	}
	if c.Proto, c.To = correlate.TCP, netip.AddrPortFrom(to.Addr().Unmap(), to.Port()); proto == "udp" {
		c.Proto = correlate.UDP
	}
	return nil
}
