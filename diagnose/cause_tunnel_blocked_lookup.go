package diagnose

import (
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// lookupDiesInTunnel finds the overlay's fault behind a neighbour's silence, or returns nil. Where an overlay joins
// bridges, as Weave's does, the ARP or NDP question is the first packet to cross it.
func (q *inquiry) lookupDiesInTunnel(question *capture.Neighbour) *claim {
	if question == nil {
		return nil
	}
	var messages []*capture.Neighbour
	for _, m := range q.machines {
		if look := q.neighbours().lookups[lookupKey{m, question.Target}]; look != nil {
			messages = append(append(messages, look.questions...), look.answers...)
		}
	}
	for _, message := range messages {
		if !message.Answer && message.Sender != question.Sender || message.Point.Tunnel.Kind == packet.NoTunnel {
			continue
		}
		if c := q.stopsWrapped(message); c != nil {
			c.leg = nil
			c.also(func(d *draft) {
				d.observe("That packet carries %s for %s, so %s never finds its neighbour.", resolution(message.Target), q.label(message.Target), question.Point.Host.Name)
			})
			return c
		}
	}
	return nil
}

// stopsWrapped asks why the far end of the tunnel would not take the packet that a message was seen in.
func (q *inquiry) stopsWrapped(message *capture.Neighbour) *claim {
	tunnel := message.Point.Tunnel
	receiver := q.holder(tunnel.Dst.IP())
	if receiver == nil || q.saw(receiver, message, packet.NoTunnel) {
		return nil
	}
	outer := &leg{
		machine: receiver, story: &story{inquiry: q}, proto: correlate.UDP, tunnel: tunnel, entry: firewall.Received,
		in: receiver.State.Holder(tunnel.Dst.IP()).Name, src: capture.Endpoint{Addr: message.Sender}, dst: capture.Endpoint{Addr: message.Target},
	}
	if outer.story.start = outer; outer.route().Verdict != routing.Local {
		return nil
	}
	if c := stoppedByRule(outer); c != nil {
		return c
	}
	if c := tunnelNotListening(outer); c != nil {
		return c
	}
	if message.Point.Dir != packet.Out || !outer.seesTunnels() || q.saw(receiver, message, tunnel.Kind) {
		return nil
	}
	return tunnelNotArrived(&leg{
		machine: q.machines[message.Point.Host.Index], story: outer.story, proto: outer.proto, tunnel: tunnel, entry: firewall.Sent,
		src: outer.src, dst: outer.dst, left: &correlate.Hop{Point: message.Point, Time: message.First, Seen: message.Count},
	})
}

// saw reports whether a host's capture has a wrapped message, in that kind of tunnel or in none.
func (q *inquiry) saw(on *machine, wrapped *capture.Neighbour, in packet.TunnelKind) bool {
	look := q.neighbours().lookups[lookupKey{on, wrapped.Target}]
	if look == nil {
		return false
	}
	same := look.questions
	if wrapped.Answer {
		same = look.answers
	}
	return slices.ContainsFunc(same, func(n *capture.Neighbour) bool {
		return n.Point.Tunnel.Kind == in && n.Sender == wrapped.Sender
	})
}
