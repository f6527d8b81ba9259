package live

import (
	"encoding/binary"
	"net/netip"
	"time"

	"synpath/capture/packet"
)

// These count sightings, of which one packet makes several on a host that forwards it.
const (
	openingSightings = 256 // of a traced connection, or of a UDP conversation
	resendSightings  = 32  // after a timeout, to show where the next loss is
	maxPoints        = 8
)

const (
	// sampleInterval bounds the error of an idle time, and of a wait for a resend.
	sampleInterval = int64(100 * time.Millisecond)
	// generationSize bounds memory. A conversation that stays quiet while this many others begin is forgotten.
	generationSize = 16384
)

// thinner thins out connections, so that a long transfer costs little and its course still shows. At each point it keeps
// every SYN, FIN and RST, each segment that was resent after a timeout, each side's largest segment so far, and one
// segment with data and one without in each sampleInterval. It also keeps the acknowledgement of all the data that it
// kept, so thinning never makes delivered data look lost.
type thinner struct {
	// onlyNew leaves out the connections that began before the capture, and keeps the opening of the others whole.
	onlyNew bool
	// A conversation's value is nil until the handshake is over, which keeps a SYN flood cheap.
	recent, older map[uint64]*conversation
}

type conversation struct {
	allowance int // sightings that are kept whatever they hold
	sides     [2]side
}

// side is what one end sent.
type side struct {
	points    []progress
	keptEnd   uint32 // the end of the data that was kept
	unacked   bool
	ack       uint32 // the last acknowledgement that was kept for the other side's sake
	ackCopies int
}

// progress is how far one side's data has come at one capture point.
type progress struct {
	ifIndex, end, largest uint32
	dir                   packet.Direction
	lastData              int64
	sampled               [2]int64 // the last interval with a kept segment: without data, and with
}

// keyOf returns a hash of the two ends, and which of them sent the packet.
func keyOf(p *packet.Packet) (key uint64, sender int) {
	src, dst := hashEnd(p.Src, p.SrcPort), hashEnd(p.Dst, p.DstPort)
	if src > dst {
		sender = 1
	}
	return src + dst + uint64(p.Proto), sender
}

func hashEnd(addr netip.Addr, port uint16) uint64 {
	mix := func(word uint64) uint64 {
		word *= 0x9e3779b97f4a7c15
		return (word ^ word>>32) * 0xff51afd7ed558ccd
	}
	octets := addr.As16()
	return mix(mix(binary.BigEndian.Uint64(octets[:])<<1+uint64(port)) ^ binary.BigEndian.Uint64(octets[8:]))
}

func (t *thinner) put(key uint64, c *conversation) {
	if t.recent == nil || len(t.recent) >= generationSize {
		t.older, t.recent = t.recent, map[uint64]*conversation{}
	}
	t.recent[key] = c
}

// find returns nil for a conversation that is not followed.
func (t *thinner) find(key uint64) *conversation {
	c, known := t.recent[key]
	if c != nil {
		return c
	}
	if !known {
		if c, known = t.older[key]; !known && t.onlyNew {
			return nil
		}
	}
	if c == nil {
		if c = (&conversation{}); t.onlyNew {
			c.allowance = openingSightings
		}
	}
	t.put(key, c)
	return c
}

func (t *thinner) keepDatagram(p *packet.Packet) bool {
	key, _ := keyOf(p)
	c := t.find(key)
	if c == nil {
		t.put(key, nil)
	}
	return c == nil || c.useAllowance()
}

func (t *thinner) keepSegment(p *packet.Packet, time int64) bool {
	if p.Flags&packet.SYN != 0 && t.onlyNew {
		key, _ := keyOf(p)
		t.put(key, nil)
	}
	if p.Flags&(packet.SYN|packet.RST) != 0 {
		return true
	}
	key, sender := keyOf(p)
	c := t.find(key)
	if c == nil {
		return false
	}
	own, closes := &c.sides[sender], p.Flags&packet.FIN != 0
	sampled, timedOut := own.at(p).add(p, time)
	if timedOut {
		c.allowance = max(c.allowance, resendSightings)
	}
	acksKept := p.Flags&packet.ACK != 0 && own.acksKeptData(&c.sides[1-sender], p.Ack)
	chosen := c.useAllowance() || sampled || closes
	if !chosen {
		return acksKept
	}
	// A segment that is kept only for its acknowledgement asks for none, or a dialogue would be kept whole.
	needsAck := closes || p.Payload > 0
	if end := p.Seq + p.Payload; needsAck && (!own.unacked || packet.SeqBefore(own.keptEnd, end)) {
		own.keptEnd, own.unacked = end, true
	}
	return true
}

func (c *conversation) useAllowance() bool {
	if c.allowance == 0 {
		return false
	}
	c.allowance--
	return true
}

// at returns the progress at a packet's point. Points past maxPoints share the last.
func (s *side) at(p *packet.Packet) *progress {
	for i := range s.points {
		if at := &s.points[i]; at.ifIndex == p.IfIndex && at.dir == p.Dir || i == maxPoints-1 {
			return at
		}
	}
	s.points = append(s.points, progress{ifIndex: p.IfIndex, dir: p.Dir, sampled: [2]int64{-1, -1}})
	return &s.points[len(s.points)-1]
}

// add notes a segment. It reports whether it is a sample, and whether it was resent after a timeout.
func (at *progress) add(p *packet.Packet, time int64) (sampled, timedOut bool) {
	const largestWindow = 1 << 26 // a segment from further back is of a new connection on the same ports
	kind := min(p.Payload, 1)
	if kind == 1 {
		end, pause := p.Seq+p.Payload, time-at.lastData
		if at.lastData = time; at.largest > 0 && at.end-end < largestWindow {
			return false, pause >= int64(packet.ShortestTimeout)
		}
		at.end, at.largest, sampled = end, max(at.largest, p.Payload), p.Payload > at.largest
	}
	interval := time / sampleInterval
	sampled, at.sampled[kind] = sampled || interval != at.sampled[kind], interval
	return sampled, false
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
