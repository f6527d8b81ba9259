package live

import (
	"net/netip"

	"synpath/capture/packet"
)

// These count sightings, of which one packet makes several on a host that forwards it.
const (
	openingSightings = 256
	resendSightings  = 32
	maxSightings     = 8192
	maxPoints        = 8

	generationSize = 8192
)

// thinner thins out the connections that began during the capture, so that a long transfer costs little and a stall
// still shows. It keeps the opening, each resent segment with what comes just after, and the acknowledgement of all
// the data that it kept: so thinning never makes delivered data look lost.
type thinner struct {
	// A conversation that stays quiet while a whole generation of others begins is forgotten. Its value is nil until
	// the handshake is over, which keeps a SYN flood cheap.
	recent, older map[conversationKey]*conversation
}

type conversationKey struct {
	low, high netip.AddrPort
	proto     uint8
}

type conversation struct {
	allowance, kept int
	sides           [2]side
}

// side is what one end sent.
type side struct {
	furthest  []progress
	keptEnd   uint32 // the end of the data kept
	unacked   bool
	ack       uint32 // the last acknowledgement kept for the other side's sake
	ackCopies int
}

// progress is how far the data has come at one capture point.
type progress struct {
	ifIndex, end uint32
	dir          packet.Direction
}

func keyOf(p *packet.Packet) (key conversationKey, sender int) {
	src, dst := netip.AddrPortFrom(p.Src, p.SrcPort), netip.AddrPortFrom(p.Dst, p.DstPort)
	if src.Compare(dst) > 0 {
		return conversationKey{dst, src, p.Proto}, 1
	}
	return conversationKey{src, dst, p.Proto}, 0
}

func (f *thinner) put(key conversationKey, c *conversation) {
	if f.recent == nil || len(f.recent) >= generationSize {
		f.older, f.recent = f.recent, map[conversationKey]*conversation{}
	}
	f.recent[key] = c
}

// find returns nil for a conversation whose beginning was not seen.
func (f *thinner) find(key conversationKey) *conversation {
	c, known := f.recent[key]
	if c != nil {
		return c
	}
	if !known {
		if c, known = f.older[key]; !known {
			return nil
		}
	}
	if c == nil {
		c = &conversation{allowance: openingSightings}
	}
	f.put(key, c)
	return c
}

func (f *thinner) keepDatagram(p *packet.Packet) bool {
	key, _ := keyOf(p)
	c := f.find(key)
	if c == nil {
		f.put(key, nil)
	}
	return c == nil || c.useAllowance()
}

func (f *thinner) keepSegment(p *packet.Packet) bool {
	key, sender := keyOf(p)
	if p.Flags&packet.SYN != 0 {
		f.put(key, nil)
	}
	if p.Flags&(packet.SYN|packet.RST) != 0 {
		return true
	}
	c := f.find(key)
	if c == nil {
		return false
	}
	own, end := &c.sides[sender], p.Seq+p.Payload
	if p.Payload > 0 && own.resends(p, end) {
		c.allowance = max(c.allowance, resendSightings)
	}
	acksKept := p.Flags&packet.ACK != 0 && own.acksKeptData(&c.sides[1-sender], p.Ack)
	if !c.useAllowance() {
		return acksKept || p.Flags&packet.FIN != 0
	}
	if p.Payload > 0 && (!own.unacked || packet.SeqBefore(own.keptEnd, end)) {
		own.keptEnd, own.unacked = end, true
	}
	return true
}

func (c *conversation) useAllowance() bool {
	if c.allowance == 0 || c.kept == maxSightings {
		return false
	}
	c.allowance--
	c.kept++
	return true
}

// resends notes how far the data has come, and reports whether it had come as far at this point before.
func (s *side) resends(p *packet.Packet, end uint32) bool {
	for i := range s.furthest {
		if at := &s.furthest[i]; at.ifIndex == p.IfIndex && at.dir == p.Dir {
			if !packet.SeqBefore(at.end, end) {
				return true
			}
			at.end = end
			return false
		}
	}
	if len(s.furthest) < maxPoints {
		s.furthest = append(s.furthest, progress{p.IfIndex, end, p.Dir})
	}
	return false
}

// acksKeptData reports whether ack is the first to cover the other side's kept data, or that one again at a further point.
func (s *side) acksKeptData(other *side, ack uint32) bool {
	if other.unacked && !packet.SeqBefore(ack, other.keptEnd) {
		other.unacked, s.ack, s.ackCopies = false, ack, maxPoints
	}
	if ack != s.ack || s.ackCopies == 0 {
		return false
	}
	s.ackCopies--
	return true
}
