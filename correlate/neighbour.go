package correlate

import (
	"cmp"

	"synpath/capture"
	"synpath/capture/packet"
)

// An ARP or NDP exchange nests as a request and its reply do: the nearer a capture is to the MAC that answers, the
// shorter the wait there.

// neighbourExchange is a host's view of one MAC's answers to another's questions.
type neighbourExchange struct {
	host            *capture.Host
	asker, answerer packet.MAC
}

// timeNeighbourExchanges finds how long the first answer of each exchange took.
func (s *evidenceIndex) timeNeighbourExchanges() map[neighbourExchange]int64 {
	type question struct {
		host   *capture.Host
		asker  packet.MAC
		target capture.Addr
	}
	asked, waits := map[question]int64{}, map[neighbourExchange]int64{}
	for i := range s.Neighbours { // in order of host and time
		message := &s.Neighbours[i]
		at := message.Point
		if !message.Answer {
			asked[question{at.Host, at.SrcMAC, message.Target}] = message.First
			continue
		}
		exchange := neighbourExchange{at.Host, at.DstMAC, at.SrcMAC}
		since, found := asked[question{at.Host, at.DstMAC, message.Target}]
		if _, timed := waits[exchange]; found && !timed && at.DstMAC != (packet.MAC{}) && message.First-since < attemptGap {
			waits[exchange] = message.First - since
		}
	}
	return waits
}

// byNeighbourWait orders two sightings of one frame by an exchange between its two MACs that both hosts saw.
func (b *builder) byNeighbourWait(x, y hostVisit) int {
	atX, atY := x.entry().point, y.entry().point
	if atX.SrcMAC != atY.SrcMAC || atX.DstMAC != atY.DstMAC || atX.DstMAC == (packet.MAC{}) {
		return 0
	}
	nearerAsker := func(asker, answerer packet.MAC) int {
		waitX, timedX := b.neighbourWaits()[neighbourExchange{atX.Host, asker, answerer}]
		waitY, timedY := b.neighbourWaits()[neighbourExchange{atY.Host, asker, answerer}]
		if !timedX || !timedY {
			return 0
		}
		return cmp.Compare(waitY, waitX)
	}
	return nearerAsker(atX.SrcMAC, atX.DstMAC) - nearerAsker(atX.DstMAC, atX.SrcMAC)
}
