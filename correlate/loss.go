package correlate

import (
	"slices"
	"time"

	"synpath/capture"
)

// Loss describes packets that were lost in a flow that worked all the same.
type Loss struct {
	// Data means that they were segments after the handshake. Otherwise they were SYNs, queries or pings, or their replies.
	Data bool
	// Lost counts them, out of Sent requests. Sent is 0 for Data.
	Lost, Sent int
	Cost       time.Duration // the waits before they were resent; 0 for pings
	// Back means that they were lost on the way from the server to the client.
	Back bool
	// Reached is the last place that saw them, and Missed the next on their way, which did not. Missed is nil if there is
	// no such place. Both are nil if the captures do not tell.
	Reached, Missed *capture.Point
	// LargestSent and LargestPassed are set if the sender's segments were large, and only small ones got as far as Missed.
	LargestSent, LargestPassed int

	// AllFlows, AllLost and AllCost add up the loss of all flows to the same server. Only a Path has them.
	AllFlows, AllLost int
	AllCost           time.Duration

	place int // where Reached is on their way
}

// findRequestLoss compares how many attempts each place saw, and how many replies.
func (b *builder) findRequestLoss() {
	f, first := &b.flow, &b.request[0]
	loss := Loss{Sent: first.attempts, Lost: first.attempts - 1, Cost: time.Duration(first.lastTime - first.firstTime)}
	switch {
	case !b.taps[first.tap].timed || loss.Cost < attemptGap || first.Kind.Class() == capture.UDP:
		return
	case f.Proto == ICMPEcho:
		loss.Lost, loss.Cost = b.lostPings(), 0
	case f.Proto == UDP && len(b.reply) > 0:
		loss.Lost = min(loss.Lost, loss.Sent-b.reply[len(b.reply)-1].attempts) // a slow server answers every attempt
	}
	if loss.Lost <= 0 {
		return
	}
	way := slices.Concat(b.request, b.reply)
	// Half of the loss is enough, since captures start and stop at different times.
	missed := slices.IndexFunc(way, func(at pendingHop) bool { return 2*(loss.Sent-at.attempts) >= loss.Lost })
	switch {
	case missed < 0 && len(b.reply) > 0:
		loss.Back, loss.Reached = true, way[len(way)-1].point
	case missed < 0 || missed == len(b.request):
		loss.Reached = way[len(b.request)-1].point
	default:
		loss.Back, loss.Reached, loss.Missed = missed > len(b.request), way[missed-1].point, way[missed].point
	}
	loss.place = missed
	b.loss, f.Loss = loss, &b.loss
}

// lostPings leaves out the last request if its reply may have come after the capture.
func (b *builder) lostPings() int {
	first := &b.request[0]
	if len(b.reply) == 0 || !b.taps[first.tap].complete {
		return 0
	}
	last := &b.reply[len(b.reply)-1]
	lost := first.attempts - last.attempts
	if last.lastPacket != first.lastPacket && !b.captureOutlasts(first) {
		lost--
	}
	return lost
}

// findDataLoss looks for resends that took a real part of the connection's time. Any long transfer has a few.
func (b *builder) findDataLoss() {
	const leastShare = 20 // a twentieth
	for _, server := range [...]bool{true, false} {
		v, found := b.nearest(server, sentData)
		if !found {
			continue
		}
		sender := v.side(server)
		busy := time.Duration(v.LastData(sender) - v.FirstData(sender))
		if sender.Timeouts == 0 || sender.Waited() < busy/leastShare || b.flow.Loss != nil && b.loss.Cost > sender.Waited() {
			continue
		}
		b.loss, b.flow.Loss = Loss{Data: true, Lost: int(sender.Timeouts), Cost: sender.Waited(), Back: server}, &b.loss
		for i := 0; i < len(b.views) && sender.Repeats > 0 && b.loss.Missed == nil; i++ {
			at := b.views[i]
			if server {
				at = b.views[len(b.views)-1-i]
			}
			if 2*int(at.side(server).Repeats) > int(sender.Repeats) {
				b.loss.Reached, b.loss.place = b.request[at.hop].point, 1+at.hop
			} else if b.loss.Reached != nil && sentData(at.side(server)) {
				b.loss.Missed = b.request[at.hop].point
				if passed := at.side(server).Largest; passed < largeSegment && sender.Largest >= largeSegment {
					b.loss.LargestSent, b.loss.LargestPassed = int(sender.Largest), int(passed)
				}
			}
		}
	}
}

// countToServers gives each path that lost packets, or has a Fault, the number of all flows to its server.
func (r *Result) countToServers() {
	type server struct {
		capture.Endpoint
		proto Proto
	}
	counts, losses := map[server]int{}, map[server]Loss{}
	serverOf := func(p *Path) server { return server{p.Hops[0].Dst, p.Proto} }
	troubled := slices.DeleteFunc(slices.Clone(r.Paths), func(p *Path) bool { return p.Loss == nil && p.Fault == NoFault })
	for _, p := range troubled {
		if counts[serverOf(p)] = 0; p.Loss != nil {
			all := losses[serverOf(p)]
			all.AllFlows, all.AllLost = all.AllFlows+p.Count, all.AllLost+p.Count*p.Loss.Lost
			all.AllCost += time.Duration(p.Count) * p.Loss.Cost
			losses[serverOf(p)] = all
		}
	}
	if len(counts) == 0 {
		return
	}
	r.eachFlowWith(func(s *capture.Sighting, _ flowRef) bool {
		key := server{s.Destination(), protos[s.Kind.Class()]}
		count, wanted := counts[key]
		if wanted {
			counts[key] = count + 1
		}
		return wanted
	})
	for _, p := range troubled {
		p.ToServer = max(counts[serverOf(p)], p.Count)
		if all := losses[serverOf(p)]; p.Loss != nil {
			p.Loss.AllFlows, p.Loss.AllLost, p.Loss.AllCost = all.AllFlows, all.AllLost, all.AllCost
		}
	}
}

// eachFlowWith offers each flow's requests to take, until it takes one. That is much quicker than building the flows.
func (r *Result) eachFlowWith(take func(*capture.Sighting, flowRef) bool) {
	for i := range r.shards {
		sh := &r.shards[i]
		for index, end := range sh.ends {
			for _, position := range sh.order[sh.start(uint32(index)):end] {
				if s := sh.at(position); s.Kind.Role() == capture.Request && take(s, flowRef{uint32(i), uint32(index)}) {
					break
				}
			}
		}
	}
}
