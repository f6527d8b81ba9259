package diagnose

import (
	"synpath/capture"
	"synpath/correlate"
)

// trackRecord is how the flows with the same ends fared.
type trackRecord struct {
	// smallestAnswered has the length of the smallest request that worked, or 0 if the capture gives none.
	smallestAnswered map[target]uint16
	// onAndOff are the addresses where one client's requests to one port both worked and failed.
	onAndOff map[capture.Addr]bool
	// answeredFromAfar holds the sources that a distant, public server answered, by the host that saw the answer first.
	answeredFromAfar map[sourceAt]bool
}

type sourceAt struct {
	*capture.Host
	src capture.Addr
}

func endsOf(p *correlate.Path) target {
	return target{proto: p.Proto, src: p.Origin.Src.Addr, dst: p.Origin.Dst}
}

func (a *atlas) trackRecord() *trackRecord {
	if a.record != nil {
		return a.record
	}
	a.record = &trackRecord{map[target]uint16{}, map[capture.Addr]bool{}, map[sourceAt]bool{}}
	for _, p := range a.paths {
		if size, seen := a.record.smallestAnswered[endsOf(p)]; p.Outcome == correlate.OK && (!seen || p.Hops[0].Length < size) {
			a.record.smallestAnswered[endsOf(p)] = p.Hops[0].Length
		}
		if len(p.ReplyHops) > 0 && comesFromAfar(&p.ReplyHops[0]) {
			a.record.answeredFromAfar[sourceAt{p.ReplyHops[0].Host, p.ReplyHops[0].Dst.Addr}] = true
		}
	}
	for _, p := range a.paths {
		if _, worked := a.record.smallestAnswered[endsOf(p)]; worked && p.Outcome.Failed() {
			a.record.onAndOff[p.Origin.Dst.Addr] = true
		}
	}
	return a.record
}

func comesFromAfar(reply *correlate.Hop) bool {
	const fewestRouters = 4
	routers := -reply.TTL % 64 // a sender starts at 64, 128 or 255
	return reply.HasTTL && routers > fewestRouters && isPublic(reply.Src.Addr.IP())
}

// facesInternet reports whether a request that was last seen at a hop is on its way to a distant server, since others from
// the same source were answered there from afar.
func (a *atlas) facesInternet(last correlate.Hop) bool {
	return isPublic(last.Dst.Addr.IP()) && a.trackRecord().answeredFromAfar[sourceAt{last.Host, last.Src.Addr}]
}
