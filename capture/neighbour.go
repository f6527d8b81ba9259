package capture

import (
	"bytes"
	"cmp"

	"synpath/capture/packet"
)

// Neighbour sums up the identical ARP or NDP messages at one point.
type Neighbour struct {
	Point          *Point
	Answer         bool
	Sender, Target Addr       // Target is the address asked for, or answered for
	MAC            packet.MAC // of Target, in an answer
	Count          int
	First, Last    int64 // on the host's clock
}

type neighbourKey struct {
	point          uint32
	sender, target Addr
	mac            packet.MAC
	answer         bool
}

func (r *Recorder) addNeighbour(time int64, p *packet.Packet) {
	key := neighbourKey{r.point(p), r.addrs.of(p.Src), r.addrs.of(p.Neighbour.Target), p.Neighbour.MAC, p.Neighbour.Answer}
	addNeighbour(r.neighbours, key, Neighbour{
		Answer: key.answer, Sender: key.sender, Target: key.target, MAC: key.mac, Count: 1, First: time, Last: time,
	})
}

func addNeighbour(into map[neighbourKey]*Neighbour, key neighbourKey, more Neighbour) {
	if known := into[key]; known != nil {
		known.Count, known.First, known.Last = known.Count+more.Count, min(known.First, more.First), max(known.Last, more.Last)
		return
	}
	first := more
	into[key] = &first
}

func compareNeighbours(a, b Neighbour) int {
	if order := cmp.Or(cmp.Compare(a.Point.Host.Index, b.Point.Host.Index), cmp.Compare(a.First, b.First)); order != 0 {
		return order
	}
	return cmp.Or(a.Target.Compare(b.Target), a.Sender.Compare(b.Sender), bytes.Compare(a.MAC[:], b.MAC[:]),
		cmp.Compare(a.Point.Iface, b.Point.Iface), cmp.Compare(a.Point.Dir, b.Point.Dir))
}
