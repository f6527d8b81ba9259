package topology

import (
	"synpath/capture"
	"synpath/correlate"
	"synpath/internal/netfacts"
)

// flowHistory is how the flows with the same ends fared.
type flowHistory struct {
	// smallestAnswered has the length of the smallest request that worked, or 0 if the capture gives none.
	smallestAnswered map[flowEnds]uint16
	// intermittent has the addresses where one client's requests to one port both worked and failed.
	intermittent map[capture.Addr]bool
	// distantReplies has the sources that a distant, public server answered, by the host that saw the answer first.
	distantReplies map[sourceAt]bool
}

type flowEnds struct {
	proto correlate.Proto
	src   capture.Addr
	dst   capture.Endpoint
}

type sourceAt struct {
	host *capture.Host
	src  capture.Addr
}

func endsOf(p *correlate.Path) flowEnds { return flowEnds{p.Proto, p.Origin.Src.Addr, p.Origin.Dst} }

func (n *Network) indexHistory() *flowHistory {
	h := &flowHistory{map[flowEnds]uint16{}, map[capture.Addr]bool{}, map[sourceAt]bool{}}
	for _, p := range n.Result.Paths {
		if size, seen := h.smallestAnswered[endsOf(p)]; p.Outcome == correlate.OK && (!seen || p.Hops[0].Length < size) {
			h.smallestAnswered[endsOf(p)] = p.Hops[0].Length
		}
		if len(p.ReplyHops) > 0 && isDistantReply(&p.ReplyHops[0]) {
			h.distantReplies[sourceAt{p.ReplyHops[0].Host, p.ReplyHops[0].Dst.Addr}] = true
		}
	}
	for _, p := range n.Result.Paths {
		if _, worked := h.smallestAnswered[endsOf(p)]; worked && p.Outcome.Failed() {
			h.intermittent[p.Origin.Dst.Addr] = true
		}
	}
	return h
}

// maxNearRouters is the most routers that a site's own network is likely to have in a row.
const maxNearRouters = 4

func isDistantReply(reply *correlate.Hop) bool {
	routers := -reply.TTL % 64 // A sender starts at 64, 128 or 255.
	return reply.HasTTL && routers > maxNearRouters && netfacts.IsPublic(reply.Src.Addr.IP())
}

// FacesInternet reports whether a request that was last seen at a hop is on its way to a distant server. It is if other
// requests from the same source got distant replies there.
func (n *Network) FacesInternet(last *correlate.Hop) bool {
	return netfacts.IsPublic(last.Dst.Addr.IP()) && n.history().distantReplies[sourceAt{last.Host, last.Src.Addr}]
}

// SmallestAnswered returns the length of the smallest request that worked between a path's ends, or 0.
func (n *Network) SmallestAnswered(p *correlate.Path) uint16 {
	return n.history().smallestAnswered[endsOf(p)]
}

// IsIntermittent reports whether one client's requests to one port of an address both worked and failed.
func (n *Network) IsIntermittent(addr capture.Addr) bool { return n.history().intermittent[addr] }
